/* One mount, from connecting to unmounting, and the state that its handlers share.
 *
 * Everything in client/mount belongs to the thread of the one event loop; only the notifier has
 * others. Times are those of clock_now(). */
#pragma once

#include "client/fs/core/interrupt.h"
#include "client/fs/core/retry.h"
#include "client/fs/services/watch.h"
#include "client/mount/fuse.h"
#include "client/mount/notifier.h"
#include "client/mount/options.h"
#include "client/rpc/fid.h"
#include "common/base.h"
#include "common/buffer.h"
#include "common/log.h"
#include "common/table.h"

#include <sys/statvfs.h>

TAILQ_HEAD(request_queue, request);
TAILQ_HEAD(dentry_queue, dentry);
LIST_HEAD(lock_list, held_lock);

enum {
    MOUNT_LISTERS = 256,
};

struct mount {
    const struct options *options;
    struct event_base *base;
    struct buffer_pool buffers;
    struct reconnector reconnector;
    struct fid_pool fids;
    struct device device;
    struct notifier notifier;
    struct watcher watcher;
    struct interrupts interrupts;
    struct log_limit log_limit;

    struct inode *root;
    struct table inodes; /* by inode_key */
    struct table names;  /* by directory and text */
    LIST_HEAD(, inode) all_inodes;
    size_t inode_count, inode_peak;
    /* The last change to a file that still exists, but whose inode has been freed. */
    uint64_t forgotten_change_at;
    struct dentry_queue absent_names; /* oldest first */
    size_t absent_count;
    struct dentry_queue leased_names; /* see lease.h */
    uint64_t leases_revoked_at;
    TAILQ_HEAD(, inode) walked_files; /* those with a path fid, oldest first */
    size_t walked_count;
    uint64_t directory_moves;
    struct retry retries[RETRY_SLOTS];
    TAILQ_HEAD(, handle) listers; /* oldest first: see handle_for_listing */
    unsigned lister_count;
    struct event *lister_timer;

    /* After a reconnection. */
    unsigned regaining_count; /* handles of locked files that are being opened again */
    uint64_t locks_lost_at;   /* when the connection that last had all the locks was seen to end */
    struct lock_list lost_locks;

    struct request_queue runnable;
    struct request_queue offline; /* waiting for the link */
    struct event *run;
    size_t request_count;
    struct request *last_ended; /* not yet freed: see request.h */

    /* Acknowledged to the kernel, but not yet by the server; in the order of that. */
    struct request_queue deferred_writes;
    size_t behind_bytes;
    size_t readahead_bytes; /* read before the kernel asked */
    uint64_t write_refused_at;
    bool stopping;
    bool lost_writes; /* while stopping, when no program will hear of it */
    uint64_t stop_deadline;
    struct event *stop_timer;

    struct {
        uint64_t path, expires;
        struct statvfs figures;
        struct statvfs root_figures; /* the last ones, for when the server is silent */
    } statfs;
};

static inline bool mount_has_dialect(const struct mount *mount)
{
    return mount->reconnector.session.dialect > 0;
}

static inline bool mount_has_feature(const struct mount *mount, enum p9_feature feature)
{
    return mount->reconnector.session.identity.features & feature;
}

/* Returns the status to exit with. */
int mount_run(const struct options *options);
/* Sends what is pending, then ends the loop. */
void mount_stop(struct mount *mount);
