/* The server's share of one of the kernel's limits on inotify: three quarters, which leaves the
 * rest to the other programs of its user.
 *
 * The files in /proc/sys stay open, since the sandbox hides them and an administrator may raise the
 * limit at any time. Any thread, once it is open. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct inotify_limit {
    int fds[2]; /* the host's limit and the user namespace's; either may be -1 */
    atomic_uint_fast64_t share;
};

/* `kind` is "watches" or "instances". */
void inotify_limit_open(struct inotify_limit *limit, const char *kind);
void inotify_limit_refresh(struct inotify_limit *limit);
void inotify_limit_close(struct inotify_limit *limit);
