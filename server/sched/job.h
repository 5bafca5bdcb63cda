/* A job is one piece of work whose system calls may hang, and a flow is all the jobs of one client.
 * executor.h runs them. Both belong to their executor's event loop. */
#pragma once

#include "server/sched/threadpool.h"

#include <stdint.h>

TAILQ_HEAD(job_list, job);

/* Flows take turns, both on the event loop and at the worker threads, so that one client's backlog
 * does not delay another's job. A flow must outlive its jobs. */
struct flow {
    struct executor *executor;
    unsigned ready_count;

    /* Private. */
    struct job_list ready;
    TAILQ_ENTRY(flow) link; /* in the executor's list, while it has ready jobs */
    LIST_HEAD(, lane) lanes;
};

/*   IDLE --executor_submit--> READY ----> INLINE -----> STUCK
 *                               |            |            |
 *                               v            v            v
 *                            WAITING       IDLE, and then `finish`
 *                               |            ^
 *                               v            |
 *                           OFFLOADED -------+
 *
 * READY and WAITING also return to IDLE by executor_cancel, or when `admit` refuses. */
enum job_state {
    JOB_IDLE,      /* the owner's, or passing through executor_post */
    JOB_READY,     /* in its flow's list */
    JOB_WAITING,   /* in its work queue, for a thread */
    JOB_INLINE,    /* at work on the event loop's thread */
    JOB_STUCK,     /* still at work there, but the event loop has moved to another thread */
    JOB_OFFLOADED, /* at work on a worker thread */
};

/* How an offloaded job's work went. */
struct job_course {
    uint64_t duration;
    bool has_slept; /* it gave up the CPU to wait for something */
};

/* Starts zeroed apart from the public part. Borrowed for as long as it is not idle. */
struct job {
    /* Optional; on the event loop, just before the work. If it returns false, the job is idle and
     * `finish` is not called. */
    bool (*admit)(struct job *job);
    /* On any thread, outside libevent's callbacks. Must not touch what the event loop owns. */
    void (*work)(struct job *job, void *thread_state);
    /* On the event loop. May free or resubmit the job. */
    void (*finish)(struct job *job);
    struct work_queue *work_queue;
    bool waits;  /* expected to be slow: always offloaded, and no reason for slow mode */
    bool urgent; /* goes ahead of its flow's other jobs that are ready */

    /* Private. */
    enum job_state state;     /* written only on the event loop that it was submitted to */
    struct job_course course; /* written by the worker */
    TAILQ_ENTRY(job) link;
    struct flow *flow;
    struct lane *lane; /* while WAITING, STUCK or OFFLOADED */
    uint64_t began;    /* while STUCK or OFFLOADED: when it got its thread */
    struct task task;
};
