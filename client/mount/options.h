/* The command line of ninepin-mount. */
#pragma once

#include "client/rpc/session.h"

#include <limits.h>

enum cache_mode {
    CACHE_AUTO,
    CACHE_NONE,
    CACHE_LOOSE,
};

#define OPTIONS_NO_ID UINT32_MAX

/* Points into itself and into argv, so it must stay where it was parsed. */
struct options {
    struct session_options session;
    const char *source; /* the address as typed */
    const char *mountpoint;
    bool foreground;
    enum cache_mode cache;
    bool reconnect;
    uint64_t reconnect_timeout; /* in nanoseconds */
    uint64_t busy_poll;         /* likewise */
    uint32_t uid, gid;          /* to show for every file, or OPTIONS_NO_ID */
    bool acls;
    bool shared;        /* other users may enter */
    bool kernel_checks; /* default_permissions */
    bool remount;
    unsigned long mount_flags; /* for mount(2), as libfuse would make them and more */
    char *for_fuse;            /* the options that libfuse gets, joined by commas */
    char *absolute_address;
};

enum {
    OPTIONS_PROCEED = -1,
};

/* Returns OPTIONS_PROCEED or, having said why, the status to exit with. */
int options_parse(struct options *options, int argc, char *argv[]);
void options_free(struct options *options);
