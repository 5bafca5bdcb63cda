/* What the user asked of ninepin-virtiofsd. */
#pragma once

#include "client/virtiofs/fuse/settings.h"
#include "common/id_map.h"

#include <sys/types.h>

#define OPTIONS_NO_GROUP ((gid_t)-1)
#define OPTIONS_DEFAULT_TAG "share" /* only for the lines to paste */

/* Both maps full, in each direction. */
#define OPTIONS_MAX_MAP_FLAGS (4 * ID_MAP_MAX_RANGES)

/* Points into argv, and to memory that lasts as long as the process. */
struct options {
    struct device_settings device; /* complete, but for session.dial */

    const char *socket_path; /* or NULL, and then `listener` is an inherited socket */
    int listener;
    gid_t socket_group; /* or OPTIONS_NO_GROUP */

    const char *shared_dir; /* exactly one of these two is set */
    const char *server;
    bool map_owners;
    /* The private server applies the id maps, and gets them as these flags. `maps` is built only to
     * find mistakes at once. */
    struct id_maps maps;
    char *map_flags[OPTIONS_MAX_MAP_FLAGS];
    size_t map_flag_count;

    uint32_t descriptor_limit; /* RLIMIT_NOFILE; 0 leaves it */
    bool landlock, seccomp;
    bool syslog;
    bool quiet; /* log only what goes wrong */
};
