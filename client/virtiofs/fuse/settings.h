/* What the user asked of the device. It never changes once the device is open. */
#pragma once

#include "client/fs/core/settings.h"

enum {
    DEVICE_TAG_SIZE = 36, /* in virtio-fs's configuration space, where it needs no NUL */
    DEVICE_DEFAULT_MAX_INODES = 2 * 1024 * 1024,
    DEVICE_DEFAULT_MAX_OPEN_FILES = 65536,
};

struct device_settings {
    struct session_options session; /* how to reach the server */
    const char *source;             /* what to call the server in the log */
    bool server_is_private;         /* it is on this host, so a round trip is cheap */
    uint64_t reconnect_timeout;     /* in nanoseconds */
    uint64_t busy_poll;             /* likewise */

    const char *tag;       /* for a front end that reads the configuration space; or NULL */
    enum cache_mode cache; /* --cache auto, fast, never (CACHE_NONE) or always (CACHE_LOOSE) */
    bool read_only;
    bool xattrs, posix_acl;
    bool announce_submounts;
    bool posix_locks, flocks; /* taken on the server; else they hold only within the guest */
    uint32_t max_inodes;      /* that the guest knows at one time */
    uint32_t max_open_files;
};
