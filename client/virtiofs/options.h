/* What the user asked of ninepin-virtiofsd. */
#pragma once

#include "client/virtiofs/fuse/settings.h"

#include <sys/types.h>

#define OPTIONS_NO_GROUP ((gid_t)-1)
#define OPTIONS_DEFAULT_TAG "share" /* only for the lines to paste */

/* Points into argv. */
struct options {
    struct device_settings device; /* complete, but for session.dial */

    const char *socket_path; /* or NULL, and then `listener` is an inherited socket */
    int listener;
    gid_t socket_group; /* or OPTIONS_NO_GROUP */

    const char *shared_dir; /* exactly one of these two is set */
    const char *server;
    bool map_owners;

    uint32_t descriptor_limit; /* RLIMIT_NOFILE; 0 leaves it */
    bool landlock, seccomp;
    bool syslog;
    bool quiet; /* log only what goes wrong */
};
