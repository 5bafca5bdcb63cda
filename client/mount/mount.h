/* One mount, from connecting to unmounting, and the state that its handlers share.
 *
 * Everything in client/mount belongs to the thread of the one event loop; only the notifier has
 * another. Times are those of clock_now(). */
#pragma once

#include "client/fid.h"
#include "client/mount/device.h"
#include "client/mount/notifier.h"
#include "client/mount/options.h"
#include "client/mount/watch.h"
#include "common/base.h"
#include "common/buffer.h"
#include "common/log.h"
#include "common/table.h"

#include <sys/statvfs.h>

TAILQ_HEAD(request_queue, request);
TAILQ_HEAD(name_queue, name);

enum {
    MOUNT_RETRIES = 64,
    MOUNT_LISTERS = 256,
};

/* A process whose open got ESTALE, on which the kernel looks the path up and opens once more. */
struct retry {
    pid_t pid;
    const struct inode *inode; /* what it will open; only compared */
};

struct mount {
    const struct options *options;
    struct event_base *base;
    struct buffer_pool buffers;
    struct link link;
    struct fid_pool fids;
    struct device device;
    struct notifier notifier;
    struct watcher watcher;
    struct log_limit log_limit;

    struct inode *root;
    struct table inodes; /* by qid.path */
    struct table names;  /* by directory and text */
    LIST_HEAD(, inode) all_inodes;
    size_t inode_count, inode_peak;
    /* The last change to a file that still exists, but whose inode has been freed. */
    uint64_t forgotten_change_at;
    struct name_queue absent_names; /* oldest first */
    size_t absent_count;
    TAILQ_HEAD(, inode) walked_files; /* those with a path fid, oldest first */
    size_t walked_count;
    uint64_t directory_moves;
    struct retry retries[MOUNT_RETRIES];
    TAILQ_HEAD(, handle) listers; /* oldest first: see handle_for_listing */
    unsigned lister_count;

    struct request_queue runnable;
    struct request_queue offline; /* waiting for the link */
    struct event *run;
    size_t request_count;
    struct request *last_ended; /* not yet freed: see request.h */

    size_t behind_bytes; /* acknowledged to the kernel, but not yet by the server */
    size_t ahead_bytes;  /* read before the kernel asked */
    bool stopping;
    bool lost_writes; /* while stopping, when no program will hear of it */
    uint64_t stop_deadline;
    struct event *stop_timer;

    struct {
        uint64_t path, expires;
        struct statvfs figures;
    } statfs;
};

static inline bool mount_has_dialect(const struct mount *mount)
{
    return mount->link.session.dialect;
}

static inline struct retry *mount_retry_slot(struct mount *mount, pid_t pid)
{
    return &mount->retries[(unsigned)pid % MOUNT_RETRIES];
}

/* Returns the status to exit with. */
int mount_run(const struct options *options);
/* Sends what is pending, then ends the loop. */
void mount_stop(struct mount *mount);
