/* The owners that files show, for a server whose ids differ from this machine's.
 *
 * Inodes keep the server's ids, and callers keep this machine's. Whatever passes from one to the
 * other goes through here. Over ssh the remote user's id and ours change places, and so do the ids
 * of the two primary groups. Because that is a bijection, a remote account that happens to have our
 * number does not show as us, and an owner or an ACL can be read and written back unharmed. */
#pragma once

#include "client/fs/core/settings.h"

struct id_pair {
    uint32_t local, remote;
};

/* All zero, it changes nothing. */
struct owner_map {
    struct id_pair user, group;
};

/* Each is its own inverse, and so serves both directions. */
uint32_t owner_map_uid(const struct owner_map *map, uint32_t uid);
uint32_t owner_map_gid(const struct owner_map *map, uint32_t gid);

/* Maps the named users and groups in the value of a POSIX ACL's extended attribute, in place. */
void owner_map_acl(const struct owner_map *map, uint8_t *value, size_t size);

/* What stat(2) gives for an id of the server's: the id of uid= or gid=, or else the mapped one. */
uint32_t owner_map_shown_uid(const struct owner_map *map, const struct fs_settings *settings,
                             uint32_t uid);
uint32_t owner_map_shown_gid(const struct owner_map *map, const struct fs_settings *settings,
                             uint32_t gid);
