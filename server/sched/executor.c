#include "server/sched/executor.h"

#include "common/base.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define QUICK (2 * MILLISECOND)

enum {
    THREADS_PER_LANE = 16,
    PROBATION = 16,
};

void lane_init(struct lane *lane)
{
    *lane = (struct lane){0};
    TAILQ_INIT(&lane->waiting);
}

bool loop_cancel(struct job *job)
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

void loop_submit(struct loop *loop, struct job *job)
{
    job->loop = loop;
    job->queue = &loop->ready;
    if (job->urgent)
        TAILQ_INSERT_HEAD(&loop->ready, job, link);
    else
        TAILQ_INSERT_TAIL(&loop->ready, job, link);
}

void loop_post(struct loop *loop, struct job *job)
{
    pthread_mutex_lock(&loop->mutex);
    bool first = TAILQ_EMPTY(&loop->posted);
    TAILQ_INSERT_TAIL(&loop->posted, job, link);
    pthread_mutex_unlock(&loop->mutex);
    if (first)
        eventfd_write(loop->doorbell, 1);
}

static void work_away(struct task *task, void *thread_state)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    uint64_t start = clock_now();

    job->work(job, thread_state);
    job->slow = clock_now() - start > QUICK;
    loop_post(job->loop, job);
}

static void send_waiting_away(struct loop *loop, struct lane *lane)
{
    struct job *job;

    while (lane->away < THREADS_PER_LANE && (job = dequeue(&lane->waiting))) {
        if (job->admit && !job->admit(job))
            continue;
        lane->away++;
        job->away = true;
        job->task.run = work_away;
        crew_run(loop->crew, &job->task);
    }
}

static void welcome_back(struct loop *loop, struct job *job)
{
    struct lane *lane = job->lane;

    lane->away--;
    if (job->stuck)
        lane->stuck--;
    else if (!job->waits && job->slow)
        lane->suspicion = PROBATION;
    else if (!job->waits && lane->suspicion > 0)
        lane->suspicion--;
    job->away = job->stuck = false;
    send_waiting_away(loop, lane);
}

static void on_doorbell(evutil_socket_t fd, short what, void *context)
{
    struct loop *loop = context;
    struct job_queue posted = TAILQ_HEAD_INITIALIZER(posted);
    eventfd_t rings;

    (void)what;
    eventfd_read(fd, &rings);
    pthread_mutex_lock(&loop->mutex);
    TAILQ_CONCAT(&posted, &loop->posted, link);
    pthread_mutex_unlock(&loop->mutex);
    for (struct job *job = TAILQ_FIRST(&posted), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->away)
            welcome_back(loop, job);
        job->finish(job);
    }
}

/* Returns false if the loop went to another thread meanwhile. */
static bool work_here(struct loop *loop, struct job *job, void *thread_state)
{
    uint_fast64_t turn = atomic_load_explicit(&loop->turn, memory_order_relaxed) + 1;

    loop->current = job;
    atomic_store(&loop->turn, turn);
    crew_wake(loop->crew);
    job->work(job, thread_state);
    if (!atomic_compare_exchange_strong(&loop->turn, &turn, turn + 1)) {
        loop_post(loop, job);
        return false;
    }
    loop->current = NULL;
    job->finish(job);
    return true;
}

static bool run_jobs(struct loop *loop, void *thread_state)
{
    struct job *job;

    while ((job = dequeue(&loop->ready))) {
        struct lane *lane = job->lane;
        if (job->waits || lane->stuck > 0 || lane->suspicion > 0) {
            job->queue = &lane->waiting;
            TAILQ_INSERT_TAIL(&lane->waiting, job, link);
            send_waiting_away(loop, lane);
        } else if ((!job->admit || job->admit(job)) && !work_here(loop, job, thread_state)) {
            return false;
        }
    }
    return true;
}

static void run_loop(struct task *task, void *thread_state)
{
    struct loop *loop = CONTAINER_OF(task, struct loop, task);
    struct job *left_behind = loop->current;

    if (left_behind) {
        left_behind->away = left_behind->stuck = true;
        left_behind->lane->away++;
        left_behind->lane->stuck++;
        left_behind->lane->suspicion = PROBATION;
        loop->current = NULL;
    }
    while (run_jobs(loop, thread_state)) {
        bool busy = loop->after_jobs(loop) || !TAILQ_EMPTY(&loop->ready);
        if (loop->stopping)
            break;
        if (busy)
            event_base_loop(loop->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        else
            busypoll_run_once(&loop->busypoll, loop->base);
    }
}

bool loop_watch(struct loop *loop)
{
    uint_fast64_t turn = atomic_load(&loop->turn);
    bool moved = turn != loop->watched_turn;

    loop->watched_turn = turn;
    if (moved || turn % 2 == 0)
        return moved;
    if (atomic_compare_exchange_strong(&loop->turn, &turn, turn + 1))
        crew_run(loop->crew, &loop->task);
    return true;
}

int loop_init(struct loop *loop, bool (*after_jobs)(struct loop *loop))
{
    *loop = (struct loop){.after_jobs = after_jobs, .task.run = run_loop};
    TAILQ_INIT(&loop->ready);
    TAILQ_INIT(&loop->posted);
    pthread_mutex_init(&loop->mutex, NULL);
    loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->doorbell < 0)
        return -errno;
    loop->base = event_base_new();
    if (loop->base)
        loop->doorbell_event =
            event_new(loop->base, loop->doorbell, EV_READ | EV_PERSIST, on_doorbell, loop);
    return loop->doorbell_event && event_add(loop->doorbell_event, NULL) == 0 ? 0 : -ENOMEM;
}

void loop_start(struct loop *loop, struct crew *crew)
{
    loop->crew = crew;
    crew_run(crew, &loop->task);
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
}

void loop_destroy(struct loop *loop)
{
    event_free(loop->doorbell_event);
    event_base_free(loop->base);
    close(loop->doorbell);
}
