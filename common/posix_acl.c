#include "common/posix_acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <stdlib.h>
#include <string.h>

bool posix_acl_is_named(const char *name)
{
    return strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0 ||
           strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0;
}

/* The canonical order is by tag and then by id. */
static uint64_t rank_of(const void *bytes)
{
    struct posix_acl_xattr_entry entry;

    memcpy(&entry, bytes, sizeof entry);
    return (uint64_t)le16toh(entry.e_tag) << 32 | le32toh(entry.e_id);
}

static int compare_entries(const void *first, const void *second)
{
    return (rank_of(first) > rank_of(second)) - (rank_of(first) < rank_of(second));
}

int posix_acl_translate(uint8_t *value, size_t size, posix_acl_translator *translate,
                        const void *context)
{
    const size_t start = sizeof(struct posix_acl_xattr_header);
    struct posix_acl_xattr_entry entry;
    bool has_changed = false;

    for (size_t at = start; at + sizeof entry <= size; at += sizeof entry) {
        memcpy(&entry, value + at, sizeof entry);
        uint16_t tag = le16toh(entry.e_tag);
        if (tag != ACL_USER && tag != ACL_GROUP)
            continue;
        uint32_t id = translate(context, tag == ACL_USER, le32toh(entry.e_id));
        if (id == ID_NONE)
            return -EINVAL;
        has_changed |= entry.e_id != htole32(id);
        entry.e_id = htole32(id);
        memcpy(value + at, &entry, sizeof entry);
    }
    if (has_changed)
        qsort(value + start, (size - start) / sizeof entry, sizeof entry, compare_entries);
    return 0;
}

static uint32_t to_client(const void *context, bool is_user, uint32_t id)
{
    const struct id_maps *maps = context;

    return id_map_to_client(is_user ? &maps->uids : &maps->gids, id);
}

static uint32_t to_host(const void *context, bool is_user, uint32_t id)
{
    const struct id_maps *maps = context;

    return id_map_to_host(is_user ? &maps->uids : &maps->gids, id);
}

void posix_acl_to_client(const struct id_maps *maps, uint8_t *value, size_t size)
{
    posix_acl_translate(value, size, to_client, maps);
}

int posix_acl_to_host(const struct id_maps *maps, uint8_t *value, size_t size)
{
    return posix_acl_translate(value, size, to_host, maps);
}
