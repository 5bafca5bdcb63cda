#include "server/sched/work_queue.h"

#include "common/base.h"

#include <stdlib.h>

#define LONG_JOB (500 * MICROSECOND)

enum {
    COMMON_THREADS = 16,
    RESERVED_THREADS = 16, /* one each, for lanes that have no other */
    COMPUTING_THRESHOLD = 4,
    COMPUTING_MOST = 8,
};

static void lane_init(struct lane *lane, struct work_queue *queue)
{
    *lane = (struct lane){.queue = queue};
    TAILQ_INIT(&lane->waiting);
}

void work_queue_init(struct work_queue *queue)
{
    *queue = (struct work_queue){0};
    TAILQ_INIT(&queue->unserved);
    TAILQ_INIT(&queue->served);
    lane_init(&queue->shared, queue);
}

static struct lane *find_or_make_lane(const struct job *job)
{
    struct lane *lane;

    LIST_FOREACH (lane, &job->flow->lanes, flow_link) {
        if (lane->queue == job->work_queue)
            return lane;
    }
    lane = malloc(sizeof *lane);
    if (!lane)
        return &job->work_queue->shared;
    lane_init(lane, job->work_queue);
    LIST_INSERT_HEAD(&job->flow->lanes, lane, flow_link);
    return lane;
}

static void move_to_end(struct lane *lane, struct lane_list *list)
{
    if (lane->list)
        TAILQ_REMOVE(lane->list, lane, link);
    if (list)
        TAILQ_INSERT_TAIL(list, lane, link);
    lane->list = list;
}

/* Puts a lane that has changed in the list where it belongs, or frees it. */
static void refile(struct lane *lane)
{
    struct work_queue *queue = lane->queue;
    struct lane_list *list = NULL;

    if (!TAILQ_EMPTY(&lane->waiting))
        list = lane->running > 0 ? &queue->served : &queue->unserved;
    if (list != lane->list)
        move_to_end(lane, list);
    if (!list && lane->running == 0 && lane != &queue->shared) {
        LIST_REMOVE(lane, flow_link);
        free(lane);
    }
}

void work_queue_add(struct job *job)
{
    job->lane = find_or_make_lane(job);
    TAILQ_INSERT_TAIL(&job->lane->waiting, job, link);
    refile(job->lane);
}

void work_queue_remove(struct job *job)
{
    TAILQ_REMOVE(&job->lane->waiting, job, link);
    refile(job->lane);
}

struct job *work_queue_next(const struct work_queue *queue, unsigned cpus)
{
    unsigned common =
        queue->computing >= COMPUTING_THRESHOLD ? MIN(cpus, COMMON_THREADS) : COMMON_THREADS;
    const struct lane *lane = NULL;

    if (queue->running < COMMON_THREADS + RESERVED_THREADS)
        lane = TAILQ_FIRST(&queue->unserved);
    if (!lane && queue->running < common)
        lane = TAILQ_FIRST(&queue->served);
    return lane ? TAILQ_FIRST(&lane->waiting) : NULL;
}

bool work_queue_is_held_back(const struct work_queue *queue)
{
    return queue->running < COMMON_THREADS && !TAILQ_EMPTY(&queue->served);
}

void work_queue_forget_computing(struct work_queue *queue)
{
    queue->computing = 0;
}

void work_queue_begin(struct job *job)
{
    struct lane *lane = job->lane = find_or_make_lane(job);

    job->began = lane->queue->last_begin = clock_now();
    lane->queue->running++;
    lane->running++;
    if (lane->list) /* it has had its turn */
        move_to_end(lane, &lane->queue->served);
}

void work_queue_end(struct job *job)
{
    struct work_queue *queue = job->lane->queue;

    if (job->course.has_slept && queue->computing > 0)
        queue->computing--;
    else if (!job->course.has_slept && job->course.duration > LONG_JOB)
        queue->computing = MIN(queue->computing + 1, COMPUTING_MOST);
    queue->running--;
    job->lane->running--;
    refile(job->lane);
}
