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
#include "server/sched/work_queue.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct executor {
    struct event_base *base;
    struct busypoll busypoll; /* its length may be set before executor_start */
    unsigned cpus;            /* likewise; at first those that the process may use */

    /* Private. */
    bool (*after_jobs)(struct executor *executor);
    struct threadpool *pool;
    struct task task;         /* that runs the event loop */
    TAILQ_HEAD(, flow) flows; /* that have ready jobs; the first has the next turn */
    atomic_uint flow_count;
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

/* `after_jobs` runs after each batch of jobs, and returns true if the event loop must not sleep. A
 * batch ends when no job is ready, or after a millisecond if there are several flows. */
int executor_init(struct executor *executor, bool (*after_jobs)(struct executor *executor));
/* Any thread. The pool's `monitor` must call executor_supervise. */
void executor_start(struct executor *executor, struct threadpool *pool);
/* Ends the event loop after this batch. No job may be left. */
void executor_stop(struct executor *executor);
/* After threadpool_free. */
void executor_destroy(struct executor *executor);

/* Any thread. */
void executor_init_flow(struct executor *executor, struct flow *flow);
void executor_destroy_flow(struct flow *flow);

void executor_submit(struct flow *flow, struct job *job);
/* Takes back a job whose work has not started. Returns false if it has. */
bool executor_cancel(struct job *job);
/* When the job got its thread, or while it waits for one, when another of its queue last did. */
uint64_t executor_last_progress(const struct job *job);
/* Any thread. Has the `finish` of an idle job called on this event loop. */
void executor_post(struct executor *executor, struct job *job);

/* On the pool's supervisor thread. Returns whether a job has run inline since the last call. */
bool executor_supervise(struct executor *executor);
