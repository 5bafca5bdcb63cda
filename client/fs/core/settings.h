/* What the user asked of the file system. It never changes once the file system is open. */
#pragma once

#include "client/fs/cache/state.h"
#include "client/rpc/session.h"

#define SETTINGS_NO_ID UINT32_MAX

struct fs_settings {
    struct session_options session;
    const char *source; /* the server's address as typed */
    enum cache_mode cache;
    bool reconnect;
    uint64_t reconnect_timeout; /* in nanoseconds */
    uint32_t uid, gid;          /* to show for every file, or SETTINGS_NO_ID */
    uint64_t max_cookies;       /* see cookie.h; 0 for no limit */
    bool maps_owner;            /* see owner_map.h */
    bool acls;
    bool reads_ahead;   /* beyond the kernel's own readahead */
    bool shared;        /* allow_other: other users may enter */
    bool kernel_checks; /* default_permissions: the kernel checks modes itself */
};
