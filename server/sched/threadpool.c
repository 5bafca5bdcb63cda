#include "server/sched/threadpool.h"

#include "common/base.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define MONITOR_INTERVAL (4 * MILLISECOND)
#define IDLE_TIMEOUT (10 * SECOND)
#define STACK_SIZE (256 * KIB)

struct worker {
    SLIST_ENTRY(worker) link;
    struct threadpool *pool;
    pthread_t thread;
    max_align_t state[];
};

struct threadpool {
    struct threadpool_options options;
    pthread_t supervisor;
    atomic_bool asleep; /* the supervisor has stopped calling `monitor` */

    pthread_mutex_t mutex;
    pthread_cond_t has_task, needs_supervisor;
    STAILQ_HEAD(, task) tasks;
    SLIST_HEAD(, worker) exited; /* to be joined */
    unsigned queued, idle, workers;
    bool stopping;
};

static int wait_until(struct threadpool *pool, pthread_cond_t *condition, uint64_t deadline)
{
    struct timespec when = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};

    return pthread_cond_timedwait(condition, &pool->mutex, &when);
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct threadpool *pool = worker->pool;
    bool idle_too_long = false;

    pthread_mutex_lock(&pool->mutex);
    while (pool->queued > 0 || !(pool->stopping || idle_too_long)) {
        struct task *task = STAILQ_FIRST(&pool->tasks);
        if (!task) {
            idle_too_long =
                wait_until(pool, &pool->has_task, clock_now() + IDLE_TIMEOUT) == ETIMEDOUT;
            continue;
        }
        STAILQ_REMOVE_HEAD(&pool->tasks, link);
        pool->queued--;
        pool->idle--;
        pthread_mutex_unlock(&pool->mutex);
        task->run(task, worker->state);
        pthread_mutex_lock(&pool->mutex);
        pool->idle++;
        idle_too_long = false;
    }
    pool->idle--;
    SLIST_INSERT_HEAD(&pool->exited, worker, link);
    pthread_cond_signal(&pool->needs_supervisor);
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static bool spawn_worker(struct threadpool *pool)
{
    struct worker *worker = calloc(1, sizeof *worker + pool->options.thread_state_size);
    pthread_attr_t attributes;

    if (!worker)
        return false;
    worker->pool = pool;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&worker->thread, &attributes, worker_main, worker);
    pthread_attr_destroy(&attributes);
    if (error) {
        free(worker);
        return false;
    }
    pool->idle++;
    pool->workers++;
    return true;
}

/* Returns whether tasks are left without a thread. */
static bool join_and_spawn_workers(struct threadpool *pool)
{
    while (!SLIST_EMPTY(&pool->exited)) {
        struct worker *worker = SLIST_FIRST(&pool->exited);
        SLIST_REMOVE_HEAD(&pool->exited, link);
        pthread_join(worker->thread, NULL);
        free(worker);
        pool->workers--;
    }
    while (pool->queued > pool->idle) {
        if (!spawn_worker(pool))
            return true;
    }
    return false;
}

static bool run_monitor(struct threadpool *pool)
{
    pthread_mutex_unlock(&pool->mutex);
    /* Set first: whatever `monitor` then misses is followed by a threadpool_wake_supervisor that
     * sees the flag. */
    atomic_store(&pool->asleep, true);
    bool busy = pool->options.monitor(pool->options.context);
    if (busy)
        atomic_store(&pool->asleep, false);
    pthread_mutex_lock(&pool->mutex);
    return busy;
}

static void *supervisor_main(void *argument)
{
    struct threadpool *pool = argument;
    uint64_t next_tick = 0;

    pthread_mutex_lock(&pool->mutex);
    for (;;) {
        if (!atomic_load(&pool->asleep) && clock_now() >= next_tick) {
            if (run_monitor(pool))
                next_tick = clock_now() + MONITOR_INTERVAL;
        }
        bool spawn_failed = join_and_spawn_workers(pool);
        if (pool->stopping && pool->workers == 0 && pool->queued == 0)
            break;
        if (!atomic_load(&pool->asleep))
            wait_until(pool, &pool->needs_supervisor, next_tick);
        else if (spawn_failed)
            wait_until(pool, &pool->needs_supervisor, clock_now() + MONITOR_INTERVAL);
        else
            pthread_cond_wait(&pool->needs_supervisor, &pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

struct threadpool *threadpool_new(const struct threadpool_options *options)
{
    struct threadpool *pool = calloc(1, sizeof *pool);
    pthread_condattr_t monotonic;

    if (!pool)
        return NULL;
    pool->options = *options;
    pool->asleep = true;
    STAILQ_INIT(&pool->tasks);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pool->has_task, &monotonic);
    pthread_cond_init(&pool->needs_supervisor, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (pthread_create(&pool->supervisor, NULL, supervisor_main, pool) != 0) {
        free(pool);
        return NULL;
    }
    return pool;
}

void threadpool_free(struct threadpool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_task);
    pthread_cond_signal(&pool->needs_supervisor);
    pthread_mutex_unlock(&pool->mutex);
    pthread_join(pool->supervisor, NULL);
    free(pool);
}

void threadpool_run(struct threadpool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->mutex);
    STAILQ_INSERT_TAIL(&pool->tasks, task, link);
    bool enough = ++pool->queued <= pool->idle;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(enough ? &pool->has_task : &pool->needs_supervisor);
}

void threadpool_wake_supervisor(struct threadpool *pool)
{
    if (!atomic_load(&pool->asleep))
        return;
    pthread_mutex_lock(&pool->mutex);
    atomic_store(&pool->asleep, false);
    pthread_cond_signal(&pool->needs_supervisor);
    pthread_mutex_unlock(&pool->mutex);
}
