#include "server/fs/posix_acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <string.h>

bool posix_acl_is_named(const char *name)
{
    return strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0 ||
           strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0;
}

static int translate(const struct id_maps *maps, uint8_t *value, size_t size,
                     uint32_t (*translate_id)(const struct id_map *map, uint32_t id))
{
    struct posix_acl_xattr_entry entry;

    for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof entry <= size;
         at += sizeof entry) {
        memcpy(&entry, value + at, sizeof entry);
        uint16_t tag = le16toh(entry.e_tag);
        if (tag != ACL_USER && tag != ACL_GROUP)
            continue;
        uint32_t id =
            translate_id(tag == ACL_USER ? &maps->uids : &maps->gids, le32toh(entry.e_id));
        if (id == ID_NONE)
            return -EINVAL;
        entry.e_id = htole32(id);
        memcpy(value + at, &entry, sizeof entry);
    }
    return 0;
}

void posix_acl_to_client(const struct id_maps *maps, uint8_t *value, size_t size)
{
    translate(maps, value, size, id_map_to_client);
}

int posix_acl_to_host(const struct id_maps *maps, uint8_t *value, size_t size)
{
    return translate(maps, value, size, id_map_to_host);
}
