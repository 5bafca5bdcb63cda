/* An event loop that runs jobs which may hang.
 *
 * Most jobs take a microsecond, less than a trip to another thread, so a job's work runs on the
 * loop's own thread. If it has not returned after a few milliseconds, executor_supervise gives the
 * loop to another thread, and the job ends as a worker's would. Jobs that are known to wait, and
 * those of a lane that was slow lately, go to workers from the start.
 *
 * "On the loop" therefore means one thread at a time, not always the same one. Every function is
 * for use on the loop unless it says otherwise. */
#pragma once

#include "common/busypoll.h"
#include "server/sched/threadpool.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

TAILQ_HEAD(job_queue, job);

/* Jobs that hang together, such as those of one file system. A lane occupies a bounded number of
 * threads. */
struct work_queue {
    struct job_queue waiting;
    unsigned offloaded; /* jobs on other threads */
    unsigned stuck;     /* of those, the ones that lost the loop */
    unsigned slow_mode; /* quick jobs still needed before work returns to the loop */
};

/* Borrowed from executor_submit until `finish`, a refusal by `admit`, or a successful
 * executor_cancel. */
struct job {
    /* Optional; on the loop, just before the work. If it returns false, the job is the owner's
     * again. */
    bool (*admit)(struct job *job);
    /* On any thread, outside libevent's callbacks. Must not touch what belongs to the loop. */
    void (*work)(struct job *job, void *thread_state);
    /* On the loop. */
    void (*finish)(struct job *job);
    struct work_queue *work_queue;
    bool waits;  /* known to be slow, which says nothing about the lane */
    bool urgent; /* goes ahead of the jobs that are ready */

    /* Private. */
    bool offloaded, stuck, slow;
    struct job_queue *queue; /* where it waits to start, or NULL */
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
    struct task task;
    struct job_queue ready;
    struct job *current;
    bool stopping;
    atomic_uint_fast64_t turn; /* odd while `current` is at work */
    uint64_t supervised_turn;  /* the supervisor's */

    pthread_mutex_t mutex;
    struct job_queue posted;
    int wake_fd;
    struct event *wake_event;
};

void work_queue_init(struct work_queue *work_queue);

/* `after_jobs` runs after each batch of jobs, and returns true if the loop must not sleep yet. */
int executor_init(struct executor *executor, bool (*after_jobs)(struct executor *executor));
/* Any thread. The crew's `watch` must call executor_supervise. */
void executor_start(struct executor *executor, struct threadpool *pool);
/* Ends the loop after this batch. No job may be left. */
void executor_stop(struct executor *executor);
/* After the crew has ended. */
void executor_destroy(struct executor *executor);

void executor_submit(struct executor *executor, struct job *job);
/* Takes back a job that has not started. Returns false if there is no such job. */
bool executor_cancel(struct job *job);
/* Any thread. Has the job's `finish` run on the loop. */
void executor_post(struct executor *executor, struct job *job);

/* On the crew's supervisor. Returns whether the loop has worked since the last call. */
bool executor_supervise(struct executor *executor);
