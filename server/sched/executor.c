#include "server/sched/executor.h"

#include "common/base.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SLOW_JOB (2 * MILLISECOND)

enum {
    THREADS_PER_QUEUE = 16,
    SLOW_MODE_JOBS = 16,
};

void work_queue_init(struct work_queue *work_queue)
{
    *work_queue = (struct work_queue){0};
    TAILQ_INIT(&work_queue->waiting);
}

bool executor_cancel(struct job *job)
{
    if (!job->queue)
        return false;
    TAILQ_REMOVE(job->queue, job, link);
    job->queue = NULL;
    return true;
}

static struct job *dequeue(struct job_queue *queue)
{
    struct job *job = TAILQ_FIRST(queue);

    if (job) {
        TAILQ_REMOVE(queue, job, link);
        job->queue = NULL;
    }
    return job;
}

void executor_submit(struct executor *executor, struct job *job)
{
    job->executor = executor;
    job->queue = &executor->ready;
    if (job->urgent)
        TAILQ_INSERT_HEAD(&executor->ready, job, link);
    else
        TAILQ_INSERT_TAIL(&executor->ready, job, link);
}

void executor_post(struct executor *executor, struct job *job)
{
    pthread_mutex_lock(&executor->mutex);
    bool first = TAILQ_EMPTY(&executor->posted);
    TAILQ_INSERT_TAIL(&executor->posted, job, link);
    pthread_mutex_unlock(&executor->mutex);
    if (first)
        eventfd_write(executor->wake_fd, 1);
}

static void work_on_worker(struct task *task, void *thread_state)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    uint64_t start = clock_now();

    job->work(job, thread_state);
    job->slow = clock_now() - start > SLOW_JOB;
    executor_post(job->executor, job);
}

static void offload_waiting(struct executor *executor, struct work_queue *work_queue)
{
    struct job *job;

    while (work_queue->offloaded < THREADS_PER_QUEUE && (job = dequeue(&work_queue->waiting))) {
        if (job->admit && !job->admit(job))
            continue;
        work_queue->offloaded++;
        job->offloaded = true;
        job->task.run = work_on_worker;
        threadpool_run(executor->pool, &job->task);
    }
}

static void complete_offloaded(struct executor *executor, struct job *job)
{
    struct work_queue *work_queue = job->work_queue;

    work_queue->offloaded--;
    if (job->stuck)
        work_queue->stuck--;
    else if (!job->waits && job->slow)
        work_queue->slow_mode = SLOW_MODE_JOBS;
    else if (!job->waits && work_queue->slow_mode > 0)
        work_queue->slow_mode--;
    job->offloaded = job->stuck = false;
    offload_waiting(executor, work_queue);
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    struct executor *executor = context;
    struct job_queue posted = TAILQ_HEAD_INITIALIZER(posted);
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    pthread_mutex_lock(&executor->mutex);
    TAILQ_CONCAT(&posted, &executor->posted, link);
    pthread_mutex_unlock(&executor->mutex);
    for (struct job *job = TAILQ_FIRST(&posted), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->offloaded)
            complete_offloaded(executor, job);
        job->finish(job);
    }
}

/* Returns false if the loop went to another thread meanwhile. */
static bool work_inline(struct executor *executor, struct job *job, void *thread_state)
{
    uint_fast64_t turn = atomic_load_explicit(&executor->turn, memory_order_relaxed) + 1;

    executor->current = job;
    atomic_store(&executor->turn, turn);
    threadpool_wake_supervisor(executor->pool);
    job->work(job, thread_state);
    if (!atomic_compare_exchange_strong(&executor->turn, &turn, turn + 1)) {
        executor_post(executor, job);
        return false;
    }
    executor->current = NULL;
    job->finish(job);
    return true;
}

static bool run_jobs(struct executor *executor, void *thread_state)
{
    struct job *job;

    while ((job = dequeue(&executor->ready))) {
        struct work_queue *work_queue = job->work_queue;
        if (job->waits || work_queue->stuck > 0 || work_queue->slow_mode > 0) {
            job->queue = &work_queue->waiting;
            TAILQ_INSERT_TAIL(&work_queue->waiting, job, link);
            offload_waiting(executor, work_queue);
        } else if ((!job->admit || job->admit(job)) && !work_inline(executor, job, thread_state)) {
            return false;
        }
    }
    return true;
}

static void run_loop(struct task *task, void *thread_state)
{
    struct executor *executor = CONTAINER_OF(task, struct executor, task);
    struct job *left_behind = executor->current;

    if (left_behind) {
        left_behind->offloaded = left_behind->stuck = true;
        left_behind->work_queue->offloaded++;
        left_behind->work_queue->stuck++;
        left_behind->work_queue->slow_mode = SLOW_MODE_JOBS;
        executor->current = NULL;
    }
    while (run_jobs(executor, thread_state)) {
        bool busy = executor->after_jobs(executor) || !TAILQ_EMPTY(&executor->ready);
        if (executor->stopping)
            break;
        if (busy)
            event_base_loop(executor->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        else
            busypoll_run_once(&executor->busypoll, executor->base);
    }
}

bool executor_supervise(struct executor *executor)
{
    uint_fast64_t turn = atomic_load(&executor->turn);
    bool moved = turn != executor->supervised_turn;

    executor->supervised_turn = turn;
    if (moved || turn % 2 == 0)
        return moved;
    if (atomic_compare_exchange_strong(&executor->turn, &turn, turn + 1))
        threadpool_run(executor->pool, &executor->task);
    return true;
}

int executor_init(struct executor *executor, bool (*after_jobs)(struct executor *executor))
{
    *executor = (struct executor){.after_jobs = after_jobs, .task.run = run_loop};
    TAILQ_INIT(&executor->ready);
    TAILQ_INIT(&executor->posted);
    pthread_mutex_init(&executor->mutex, NULL);
    executor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (executor->wake_fd < 0)
        return -errno;
    executor->base = event_base_new();
    if (executor->base)
        executor->wake_event =
            event_new(executor->base, executor->wake_fd, EV_READ | EV_PERSIST, on_wake, executor);
    return executor->wake_event && event_add(executor->wake_event, NULL) == 0 ? 0 : -ENOMEM;
}

void executor_start(struct executor *executor, struct threadpool *pool)
{
    executor->pool = pool;
    threadpool_run(pool, &executor->task);
}

void executor_stop(struct executor *executor)
{
    executor->stopping = true;
}

void executor_destroy(struct executor *executor)
{
    event_free(executor->wake_event);
    event_base_free(executor->base);
    close(executor->wake_fd);
}
