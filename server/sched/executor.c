#include "server/sched/executor.h"

#include "common/base.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

/* An offloaded job that takes longer puts its work queue in slow mode. */
#define SLOW_JOB (2 * MILLISECOND)
#define SHARED_BATCH MILLISECOND
/* A work queue that is held back gets all its threads if no job ends for this long. */
#define PROGRESS_INTERVAL (200 * MILLISECOND)

enum {
    SLOW_MODE_JOBS = 16,
};

static void change_state(struct job *job, enum job_state from, enum job_state to)
{
    assert(job->state == from);
    job->state = to;
}

void executor_init_flow(struct executor *executor, struct flow *flow)
{
    *flow = (struct flow){.executor = executor};
    TAILQ_INIT(&flow->ready);
    executor->flow_count++;
}

void executor_destroy_flow(struct flow *flow)
{
    assert(flow->ready_count == 0 && LIST_EMPTY(&flow->lanes));
    flow->executor->flow_count--;
}

void executor_submit(struct flow *flow, struct job *job)
{
    change_state(job, JOB_IDLE, JOB_READY);
    job->flow = flow;
    if (flow->ready_count++ == 0)
        TAILQ_INSERT_TAIL(&flow->executor->flows, flow, link);
    if (job->urgent)
        TAILQ_INSERT_HEAD(&flow->ready, job, link);
    else
        TAILQ_INSERT_TAIL(&flow->ready, job, link);
}

static inline void remove_ready(struct job *job)
{
    struct flow *flow = job->flow;

    TAILQ_REMOVE(&flow->ready, job, link);
    if (--flow->ready_count == 0)
        TAILQ_REMOVE(&flow->executor->flows, flow, link);
}

/* Takes a job of the flow whose turn it is. There must be one. */
static struct job *take_ready(struct executor *executor)
{
    struct flow *flow = TAILQ_FIRST(&executor->flows);
    struct job *job = TAILQ_FIRST(&flow->ready);

    remove_ready(job);
    if (flow->ready_count > 0 && TAILQ_NEXT(flow, link)) {
        TAILQ_REMOVE(&executor->flows, flow, link);
        TAILQ_INSERT_TAIL(&executor->flows, flow, link);
    }
    return job;
}

bool executor_cancel(struct job *job)
{
    if (job->state == JOB_READY)
        remove_ready(job);
    else if (job->state == JOB_WAITING)
        work_queue_remove(job);
    else
        return false;
    job->state = JOB_IDLE;
    return true;
}

uint64_t executor_last_progress(const struct job *job)
{
    if (job->state == JOB_WAITING)
        return job->work_queue->last_begin;
    return job->state == JOB_STUCK || job->state == JOB_OFFLOADED ? job->began : clock_now();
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

/* Returns true with the job in state `to`. After a refusal the job may have been freed. */
static bool admit(struct job *job, enum job_state from, enum job_state to)
{
    change_state(job, from, JOB_IDLE);
    bool admitted = job->admit ? job->admit(job) : true;
    if (admitted)
        change_state(job, JOB_IDLE, to);
    return admitted;
}

static long count_sleeps(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void work_on_worker(struct task *task, void *thread_state)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    long sleeps = count_sleeps();
    uint64_t start = clock_now();

    job->work(job, thread_state);
    job->course = (struct job_course){clock_now() - start, count_sleeps() != sleeps};
    executor_post(job->flow->executor, job);
}

static void on_progress_check(evutil_socket_t fd, short what, void *context);

static void offload_waiting(struct executor *executor, struct work_queue *queue)
{
    for (struct job *job; (job = work_queue_next(queue, executor->cpus));) {
        work_queue_remove(job);
        if (!admit(job, JOB_WAITING, JOB_OFFLOADED))
            continue;
        work_queue_begin(job);
        job->task.run = work_on_worker;
        threadpool_run(executor->pool, &job->task);
    }
    if (queue->is_watched || !work_queue_is_held_back(queue))
        return;
    struct timeval interval = clock_timeval(PROGRESS_INTERVAL);
    queue->executor = executor;
    queue->has_progressed = false;
    queue->is_watched =
        event_base_once(executor->base, -1, EV_TIMEOUT, on_progress_check, queue, &interval) == 0;
}

static void on_progress_check(evutil_socket_t fd, short what, void *context)
{
    struct work_queue *queue = context;

    (void)fd, (void)what;
    queue->is_watched = false;
    if (!queue->has_progressed)
        work_queue_forget_computing(queue);
    offload_waiting(queue->executor, queue);
}

static void complete_offloaded(struct executor *executor, struct job *job)
{
    struct work_queue *queue = job->work_queue;

    assert(job->state == JOB_STUCK || job->state == JOB_OFFLOADED);
    work_queue_end(job);
    queue->has_progressed = true;
    if (job->state == JOB_STUCK)
        queue->stuck--;
    else if (!job->waits && job->course.duration > SLOW_JOB)
        queue->slow_mode = SLOW_MODE_JOBS;
    else if (!job->waits && queue->slow_mode > 0)
        queue->slow_mode--;
    job->state = JOB_IDLE;
    offload_waiting(executor, queue);
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    struct executor *executor = context;
    struct job_list posted = TAILQ_HEAD_INITIALIZER(posted);
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    pthread_mutex_lock(&executor->mutex);
    TAILQ_CONCAT(&posted, &executor->posted, link);
    pthread_mutex_unlock(&executor->mutex);
    for (struct job *job = TAILQ_FIRST(&posted), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->state != JOB_IDLE)
            complete_offloaded(executor, job);
        job->finish(job);
    }
}

/* Returns false if the event loop has moved to another thread meanwhile. */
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
    change_state(job, JOB_INLINE, JOB_IDLE);
    job->finish(job);
    return true;
}

/* Whether other flows should get their requests in and their replies out. `deadline` starts at 0.
 * A flow that is alone is spared the reading of the clock. */
static bool is_batch_over(const struct executor *executor, uint64_t *deadline)
{
    if (atomic_load_explicit(&executor->flow_count, memory_order_relaxed) == 1)
        return false;
    uint64_t now = clock_now();
    if (*deadline == 0)
        *deadline = now + SHARED_BATCH;
    return now > *deadline;
}

/* Runs one batch. Returns as work_inline does. */
static bool run_jobs(struct executor *executor, void *thread_state)
{
    uint64_t deadline = 0;

    while (!TAILQ_EMPTY(&executor->flows) && !is_batch_over(executor, &deadline)) {
        struct job *job = take_ready(executor);
        struct work_queue *queue = job->work_queue;
        if (job->waits || queue->stuck > 0 || queue->slow_mode > 0) {
            change_state(job, JOB_READY, JOB_WAITING);
            work_queue_add(job);
            offload_waiting(executor, queue);
        } else if (admit(job, JOB_READY, JOB_INLINE)) {
            if (!work_inline(executor, job, thread_state))
                return false;
        }
    }
    return true;
}

/* Runs on a thread of the pool: at the start, and on another each time that a job gets stuck. */
static void run_loop(struct task *task, void *thread_state)
{
    struct executor *executor = CONTAINER_OF(task, struct executor, task);
    struct job *stuck = executor->current;

    if (stuck) {
        change_state(stuck, JOB_INLINE, JOB_STUCK);
        work_queue_begin(stuck);
        stuck->course = (struct job_course){0};
        stuck->work_queue->stuck++;
        stuck->work_queue->slow_mode = SLOW_MODE_JOBS;
        executor->current = NULL;
    }
    while (run_jobs(executor, thread_state)) {
        bool busy = executor->after_jobs(executor);
        if (executor->stopping)
            break;
        if (busy || !TAILQ_EMPTY(&executor->flows))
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
    cpu_set_t cpus;

    *executor =
        (struct executor){.after_jobs = after_jobs, .task.run = run_loop, .cpus = CPU_SETSIZE};
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        executor->cpus = (unsigned)CPU_COUNT(&cpus);
    TAILQ_INIT(&executor->flows);
    TAILQ_INIT(&executor->posted);
    pthread_mutex_init(&executor->mutex, NULL);
    executor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (executor->wake_fd < 0)
        return -errno;
    executor->base = event_base_new();
    if (executor->base)
        executor->wake_event =
            event_new(executor->base, executor->wake_fd, EV_READ | EV_PERSIST, on_wake, executor);
    if (!executor->wake_event)
        return -ENOMEM;
    return event_add(executor->wake_event, NULL) == 0 ? 0 : -ENOMEM;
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
