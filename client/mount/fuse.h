/* The kernel's side of the mount: mounting, agreeing on features, and reading requests. */
#pragma once

#include "client/mount/libfuse.h"
#include "common/buffer.h"

#include <event2/event.h>
#include <stdbool.h>

struct mount;

struct device {
    struct fuse_session *session;
    bool can_map_direct; /* direct_io handles can be mapped, and are coherent with the page cache */
    bool can_skip_opendir;
    bool can_expire;    /* a name can be made to expire without being dropped */
    bool keeps_targets; /* of symbolic links, for as long as their inodes last */

    /* Private. */
    struct event *readable;
    struct buffer *input;
    bool mounted;
    bool answering_init;
    uint64_t extra_flags;
};

/* Mounts. On failure it logs why and returns a negative errno. Close it in either case. */
int device_open(struct mount *mount, const char *mountpoint);
void device_close(struct device *device);

/* Keeps `*data`, a part of the request being handled, beyond its handler. Returns the buffer that
 * it is in from now on, or NULL. */
struct buffer *device_keep(struct mount *mount, const char **data, size_t size);
