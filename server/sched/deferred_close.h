/* Closing a descriptor can hang, so it is a job like any other. A disposal counts one connection's
 * jobs of that kind, which it must outlive. On the loop. */
#pragma once

#include "server/sched/executor.h"

struct disposal {
    struct loop *loop;
    unsigned pending;
    void (*drained)(struct disposal *disposal);
};

/* The job's `finish` must call disposal_done. */
void disposal_submit(struct disposal *disposal, struct job *job);
void disposal_done(struct disposal *disposal);

/* Takes `fd`. `waits` is for descriptors that are always slow to close. */
void disposal_close(struct disposal *disposal, struct lane *lane, int fd, bool waits);
