/* Jobs that are likely to hang together, such as those of one file system, and the order in which
 * they get worker threads.
 *
 * A work queue occupies a bounded number of threads, so one dead file system cannot take them all.
 * Flows take turns at those. Some more are kept for flows that have none, so a client's only job
 * need not wait for the end of another client's long ones.
 *
 * While the jobs only compute, as listings of cached directories do, they get one thread for each
 * CPU. More would finish no sooner, and would keep the event loops from the CPUs.
 *
 * On the event loop. The functions that take a job are for executor.c, and act on the job's queue.
 */
#pragma once

#include "server/sched/job.h"

TAILQ_HEAD(lane_list, lane);

/* One flow's jobs in one work queue. Private; it exists while there are any. */
struct lane {
    struct work_queue *queue;
    struct job_list waiting;
    unsigned running;
    struct lane_list *list; /* of its queue; NULL if no job waits */
    TAILQ_ENTRY(lane) link;
    LIST_ENTRY(lane) flow_link;
};

struct work_queue {
    unsigned stuck;
    unsigned slow_mode;  /* quick jobs still needed before its work runs inline again */
    uint64_t last_begin; /* when a job last got a thread */

    /* The executor's, for noticing that jobs which used to compute now hang. */
    struct executor *executor;
    bool is_watched, has_progressed;

    /* Private. */
    unsigned computing; /* rises with long jobs that never slept, and falls with those that did */
    unsigned running;   /* jobs on other threads, including the stuck ones */
    struct lane_list unserved, served; /* lanes with waiting jobs, without a thread and with one */
    struct lane shared;                /* for flows whose own lane could not be allocated */
};

void work_queue_init(struct work_queue *queue);

/* A job begins to wait for a thread, or stops waiting. */
void work_queue_add(struct job *job);
void work_queue_remove(struct job *job);
/* The waiting job that may have a thread now, or NULL. */
struct job *work_queue_next(const struct work_queue *queue, unsigned cpus);
/* Whether jobs wait only because those before them have done nothing but compute. */
bool work_queue_is_held_back(const struct work_queue *queue);
void work_queue_forget_computing(struct work_queue *queue);

/* A job has got a thread of its own, or has given it up. */
void work_queue_begin(struct job *job);
void work_queue_end(struct job *job);
