/* The command line of ninepin-mount. */
#pragma once

#include "client/fs/core/settings.h"

#include <limits.h>

/* Points into itself and into argv, so it must stay where it was parsed. */
struct options {
    struct fs_settings fs;
    const char *mountpoint;
    bool notify; /* raise inotify events */
    bool cache_was_named;
    bool foreground;
    uint64_t busy_poll; /* in nanoseconds */
    bool remount;
    unsigned long mount_flags; /* for mount(2), as libfuse would make them and more */
    char *for_fuse;            /* the options that libfuse gets, joined by commas */
    char *absolute_address;
    char *ssh_arguments;
    const char *ssh_only; /* an option that was given and that needs an ssh address, or NULL */
};

enum {
    OPTIONS_PROCEED = -1,
};

/* Returns OPTIONS_PROCEED or, having said why, the status to exit with. */
int options_parse(struct options *options, int argc, char *argv[]);
void options_free(struct options *options);
