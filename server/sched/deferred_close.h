/* Closing a descriptor can hang, so it is a job like any other. A disposal counts one connection's
 * jobs of that kind, which it must outlive. On the loop. */
#pragma once

#include "server/sched/executor.h"

struct deferred_close {
    struct executor *executor;
    unsigned pending;
    void (*drained)(struct deferred_close *closes);
};

/* The job's `finish` must call deferred_close_done. */
void deferred_close_submit(struct deferred_close *closes, struct job *job);
void deferred_close_done(struct deferred_close *closes);

/* Takes `fd`. `waits` is for descriptors that are always slow to close. */
void deferred_close_fd(struct deferred_close *closes, struct work_queue *work_queue, int fd,
                       bool waits);
