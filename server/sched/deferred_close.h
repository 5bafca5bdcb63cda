/* close(2) can hang, as on NFS, so it runs as a job like any other system call. A deferred_close
 * counts one session's jobs of that kind, and must outlive them. On the event loop. */
#pragma once

#include "server/sched/executor.h"

struct deferred_close {
    struct flow *flow; /* borrowed */
    unsigned pending;
    uint64_t pending_since;                         /* when `pending` was last 0 */
    void (*drained)(struct deferred_close *closes); /* called when `pending` drops to 0 */
};

/* Borrows the job, whose `finish` must call deferred_close_done. */
void deferred_close_submit(struct deferred_close *closes, struct job *job);
void deferred_close_done(struct deferred_close *closes);

/* Takes `fd`. `waits` is for descriptors that are always slow to close. */
void deferred_close_fd(struct deferred_close *closes, struct work_queue *work_queue, int fd,
                       bool waits);
