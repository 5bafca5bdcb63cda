/* An event loop that also runs jobs whose system calls may hang.
 *
 * Most jobs take a microsecond, less than a switch to another thread, so a job's work runs inline,
 * on the event loop's own thread. If it has not returned after a few milliseconds,
 * executor_supervise moves the event loop to another thread of the pool, and the job completes as
 * if it had been offloaded. Jobs that are known to wait, and those of a work queue in slow mode,
 * are offloaded to worker threads from the start.
 *
 * Throughout the server, "on the event loop" therefore means one thread at a time, but not always
 * the same thread. Every function here is for the event loop unless it says otherwise. */
#pragma once

#include "common/busypoll.h"
#include "server/sched/threadpool.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

TAILQ_HEAD(job_list, job);

/* Jobs that are likely to hang together, such as those of one file system. A work queue occupies a
 * bounded number of threads, so one dead file system cannot take them all. */
struct work_queue {
    struct job_list waiting;
    unsigned offloaded; /* jobs on other threads, including the stuck ones */
    unsigned stuck;
    unsigned slow_mode; /* quick jobs still needed before its work runs inline again */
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
    JOB_READY,     /* in the executor's list */
    JOB_WAITING,   /* in its work queue, for a thread */
    JOB_INLINE,    /* at work on the event loop's thread */
    JOB_STUCK,     /* still at work there, but the event loop has moved to another thread */
    JOB_OFFLOADED, /* at work on a worker thread */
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
    bool urgent; /* goes ahead of the jobs that are ready */

    /* Private. */
    enum job_state state; /* written only on the event loop that it was submitted to */
    bool was_slow;        /* written by the worker */
    TAILQ_ENTRY(job) link;
    struct executor *executor;
    struct task task;
};

struct executor {
    struct event_base *base;
    struct busypoll busypoll; /* its length may be set before executor_start */

    /* Private. */
    bool (*after_jobs)(struct executor *executor);
    struct threadpool *pool;
    struct task task; /* that runs the event loop */
    struct job_list ready;
    struct job *current;
    bool stopping;
    /* Odd while `current` is at work. Whichever of that thread and the supervisor makes it even
     * again decides where the event loop goes on. */
    atomic_uint_fast64_t turn;
    uint64_t supervised_turn; /* the supervisor's */

    pthread_mutex_t mutex; /* for `posted` */
    struct job_list posted;
    int wake_fd; /* an eventfd, signalled when `posted` gets its first job */
    struct event *wake_event;
};

void work_queue_init(struct work_queue *queue);

/* `after_jobs` runs after each batch of jobs, and returns true if the event loop must not sleep. */
int executor_init(struct executor *executor, bool (*after_jobs)(struct executor *executor));
/* Any thread. The pool's `monitor` must call executor_supervise. */
void executor_start(struct executor *executor, struct threadpool *pool);
/* Ends the event loop after this batch. No job may be left. */
void executor_stop(struct executor *executor);
/* After threadpool_free. */
void executor_destroy(struct executor *executor);

void executor_submit(struct executor *executor, struct job *job);
/* Takes back a job whose work has not started. Returns false if it has. */
bool executor_cancel(struct job *job);
/* Any thread. Has the `finish` of an idle job called on this event loop. */
void executor_post(struct executor *executor, struct job *job);

/* On the pool's supervisor thread. Returns whether a job has run inline since the last call. */
bool executor_supervise(struct executor *executor);
