/* Byte-range locks of all clients.
 *
 * The table decides between clients and knows who holds what. Each owner also mirrors its locks on
 * an open file description of its own, which makes them conflict with the host's fcntl locks.
 *
 * Plain 9P2000.L sends flock(2) as a lock on the whole file. Such a lock is therefore mirrored with
 * flock(2) as well, and so conflicts with the flocks of the host and of the dialect's clients.
 *
 * Work only, from any thread. A file system that hangs holds up the locks of its own files alone.
 */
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

/* What one connection's locks cost. Its address also tells that connection's owners from others. */
struct lock_quota {
    atomic_size_t descriptors, ranges;
    size_t max_descriptors, max_ranges;
};

/* An open file, as the way by which locks are taken. They go when it does. */
struct lock_handle {
    struct lock_table *table;
    struct lock_quota *quota;
    struct file_id id;
    bool may_mean_flock;      /* its client speaks plain 9P2000.L */
    struct locked_file *file; /* private; starts NULL */
};

/* Takes, changes or drops a lock without waiting. `fd` is the handle's descriptor; `may_write` says
 * whether its file may be opened for writing. Returns 0, -EAGAIN on a conflict, -ENOLCK past the
 * quota, or another negative errno. */
int lock_set(struct lock_handle *handle, int fd, int proc, bool may_write,
             const struct p9_lock *lock);

/* Describes a lock that conflicts with `lock`, or gives the type P9_LOCK_UNLOCK. The answer's
 * client_id points into `client_id` or at the question's. */
int lock_test(struct lock_handle *handle, int fd, const struct p9_lock *lock,
              struct p9_lock *answer, char client_id[LOCK_CLIENT_ID_MAX]);

/* Drops the locks that were taken through the handle. */
void lock_close(struct lock_handle *handle);
