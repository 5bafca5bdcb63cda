#include "client/fs/core/owner_map.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>

static uint32_t swap(struct id_pair pair, uint32_t id)
{
    if (id == pair.local)
        return pair.remote;
    return id == pair.remote ? pair.local : id;
}

uint32_t owner_map_uid(const struct owner_map *map, uint32_t uid)
{
    return swap(map->user, uid);
}

uint32_t owner_map_gid(const struct owner_map *map, uint32_t gid)
{
    return swap(map->group, gid);
}

static int compare_entries(const void *first, const void *second)
{
    const struct posix_acl_xattr_entry *one = first;
    const struct posix_acl_xattr_entry *other = second;

    if (one->e_tag != other->e_tag)
        return le16toh(one->e_tag) - le16toh(other->e_tag);
    return (le32toh(one->e_id) > le32toh(other->e_id)) -
           (le32toh(one->e_id) < le32toh(other->e_id));
}

void owner_map_acl(const struct owner_map *map, uint8_t *value, size_t size)
{
    const size_t header_size = sizeof(struct posix_acl_xattr_header);
    bool has_changed = false;

    if (size < header_size)
        return;
    struct posix_acl_xattr_entry *entries = (void *)(value + header_size);
    size_t count = (size - header_size) / sizeof *entries;
    for (size_t i = 0; i < count; i++) {
        uint32_t id = le32toh(entries[i].e_id);
        if (le16toh(entries[i].e_tag) == ACL_USER)
            id = owner_map_uid(map, id);
        else if (le16toh(entries[i].e_tag) == ACL_GROUP)
            id = owner_map_gid(map, id);
        has_changed |= entries[i].e_id != htole32(id);
        entries[i].e_id = htole32(id);
    }
    /* The canonical order is by tag and then by id. */
    if (has_changed)
        qsort(entries, count, sizeof *entries, compare_entries);
}

uint32_t owner_map_shown_uid(const struct owner_map *map, const struct fs_settings *settings,
                             uint32_t uid)
{
    return settings->uid == SETTINGS_NO_ID ? owner_map_uid(map, uid) : settings->uid;
}

uint32_t owner_map_shown_gid(const struct owner_map *map, const struct fs_settings *settings,
                             uint32_t gid)
{
    return settings->gid == SETTINGS_NO_ID ? owner_map_gid(map, gid) : settings->gid;
}
