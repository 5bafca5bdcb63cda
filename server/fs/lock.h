/* Byte-range locks of all clients.
 *
 * The table decides between clients and knows who holds what. Each owner also mirrors its locks on
 * an open file description of its own, which makes them conflict with the host's fcntl locks.
 *
 * Plain 9P2000.L sends flock(2) as a lock on the whole file. Such a lock is therefore mirrored with
 * flock(2) as well, and so conflicts with the flocks of the host and of the dialect's clients.
 *
 * Work only, from any thread. Each file has its own mutex, so a file system that hangs holds up the
 * locks of its own files alone. A handle borrows its table and its quota. */
#pragma once

#include "common/table.h"
#include "proto/message.h"
#include "server/fs/hostfs.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    LOCK_CLIENT_ID_MAX = 255,
};

struct lock_table {
    pthread_mutex_t mutex;
    struct table files;
};

/* What one session's locks use, and may use. Its address also tells that session's owners from
 * those of others. */
struct lock_quota {
    atomic_size_t descriptors, ranges, spares;
    size_t max_descriptors, max_ranges;
    atomic_bool is_foreign; /* the host's locks are another process's now, and must stay */
};

/* The part of an open file through which locks are taken. They are dropped when it is closed. */
struct lock_handle {
    struct lock_table *table;
    struct lock_quota *quota;
    struct file_id id;
    bool may_mean_flock; /* its client speaks plain 9P2000.L */
    bool is_writable;    /* its file was opened for writing */

    /* Private; they start zeroed. */
    struct locked_file *file;
    /* The description of an owner whose last lock has gone, kept for the next owner. Closing it at
     * every unlock would raise IN_CLOSE_WRITE, and so cost each watching client a change report. */
    bool has_spare;
    int spare_fd;
};

/* Takes, changes or drops a lock without waiting. `fd` is the handle's descriptor; `may_write` says
 * whether its file may be opened for writing. Returns 0, -EAGAIN on a conflict, -ENOLCK past the
 * quota, or another negative errno. */
int lock_set(struct lock_handle *handle, int fd, int proc, bool may_write,
             const struct p9_lock *lock);

/* Describes a lock that conflicts with `lock`, or gives the type P9_LOCK_UNLOCK. The answer's
 * client_id points into `client_id` or at that of `lock`. */
int lock_test(struct lock_handle *handle, int fd, const struct p9_lock *lock,
              struct p9_lock *answer, char client_id[LOCK_CLIENT_ID_MAX]);

/* Drops the locks that were taken through the handle. */
void lock_close(struct lock_handle *handle);

/* For lock_state.c. Enters the handle's file in the table. Returns NULL if out of memory. */
struct locked_file *lock_find_file(struct lock_handle *handle);
