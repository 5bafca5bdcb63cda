#include "client/fs/core/owner_map.h"

#include "common/posix_acl.h"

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

static uint32_t translate(const void *map, bool is_user, uint32_t id)
{
    return is_user ? owner_map_uid(map, id) : owner_map_gid(map, id);
}

void owner_map_acl(const struct owner_map *map, uint8_t *value, size_t size)
{
    posix_acl_translate(value, size, translate, map);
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
