#include "server/sched/threadpool.h"

#include "common/base.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define TICK (4 * MILLISECOND)
#define IDLE_LIFE (10 * SECOND)
#define STACK_SIZE (256 * KIB)

struct member {
    SLIST_ENTRY(member) link;
    struct crew *crew;
    pthread_t thread;
    max_align_t state[];
};

struct crew {
    struct crew_options options;
    pthread_t supervisor;
    atomic_bool asleep;

    pthread_mutex_t mutex;
    pthread_cond_t has_task, needs_supervisor;
    STAILQ_HEAD(, task) tasks;
    SLIST_HEAD(, member) retired; /* to be joined */
    unsigned queued, idle, members;
    bool stopping;
};

static int wait_until(struct crew *crew, pthread_cond_t *condition, uint64_t deadline)
{
    struct timespec when = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};

    return pthread_cond_timedwait(condition, &crew->mutex, &when);
}

static void *member_main(void *argument)
{
    struct member *member = argument;
    struct crew *crew = member->crew;
    bool tired = false;

    pthread_mutex_lock(&crew->mutex);
    while (crew->queued > 0 || !(crew->stopping || tired)) {
        struct task *task = STAILQ_FIRST(&crew->tasks);
        if (!task) {
            tired = wait_until(crew, &crew->has_task, clock_now() + IDLE_LIFE) == ETIMEDOUT;
            continue;
        }
        STAILQ_REMOVE_HEAD(&crew->tasks, link);
        crew->queued--;
        crew->idle--;
        pthread_mutex_unlock(&crew->mutex);
        task->run(task, member->state);
        pthread_mutex_lock(&crew->mutex);
        crew->idle++;
        tired = false;
    }
    crew->idle--;
    SLIST_INSERT_HEAD(&crew->retired, member, link);
    pthread_cond_signal(&crew->needs_supervisor);
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

static bool hire(struct crew *crew)
{
    struct member *member = calloc(1, sizeof *member + crew->options.thread_state_size);
    pthread_attr_t attributes;

    if (!member)
        return false;
    member->crew = crew;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&member->thread, &attributes, member_main, member);
    pthread_attr_destroy(&attributes);
    if (error) {
        free(member);
        return false;
    }
    crew->idle++;
    crew->members++;
    return true;
}

/* Returns whether tasks are left without a thread. */
static bool adjust_staff(struct crew *crew)
{
    while (!SLIST_EMPTY(&crew->retired)) {
        struct member *member = SLIST_FIRST(&crew->retired);
        SLIST_REMOVE_HEAD(&crew->retired, link);
        pthread_join(member->thread, NULL);
        free(member);
        crew->members--;
    }
    while (crew->queued > crew->idle) {
        if (!hire(crew))
            return true;
    }
    return false;
}

static bool keep_watch(struct crew *crew)
{
    pthread_mutex_unlock(&crew->mutex);
    /* Set first: whatever `watch` then misses is followed by a crew_wake that sees the flag. */
    atomic_store(&crew->asleep, true);
    bool busy = crew->options.watch(crew->options.context);
    if (busy)
        atomic_store(&crew->asleep, false);
    pthread_mutex_lock(&crew->mutex);
    return busy;
}

static void *supervisor_main(void *argument)
{
    struct crew *crew = argument;
    uint64_t next_tick = 0;

    pthread_mutex_lock(&crew->mutex);
    for (;;) {
        if (!atomic_load(&crew->asleep) && clock_now() >= next_tick && keep_watch(crew))
            next_tick = clock_now() + TICK;
        bool short_handed = adjust_staff(crew);
        if (crew->stopping && crew->members == 0 && crew->queued == 0)
            break;
        if (!atomic_load(&crew->asleep))
            wait_until(crew, &crew->needs_supervisor, next_tick);
        else if (short_handed)
            wait_until(crew, &crew->needs_supervisor, clock_now() + TICK);
        else
            pthread_cond_wait(&crew->needs_supervisor, &crew->mutex);
    }
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

struct crew *crew_new(const struct crew_options *options)
{
    struct crew *crew = calloc(1, sizeof *crew);
    pthread_condattr_t monotonic;

    if (!crew)
        return NULL;
    crew->options = *options;
    crew->asleep = true;
    STAILQ_INIT(&crew->tasks);
    pthread_mutex_init(&crew->mutex, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&crew->has_task, &monotonic);
    pthread_cond_init(&crew->needs_supervisor, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (pthread_create(&crew->supervisor, NULL, supervisor_main, crew) != 0) {
        free(crew);
        return NULL;
    }
    return crew;
}

void crew_free(struct crew *crew)
{
    pthread_mutex_lock(&crew->mutex);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->has_task);
    pthread_cond_signal(&crew->needs_supervisor);
    pthread_mutex_unlock(&crew->mutex);
    pthread_join(crew->supervisor, NULL);
    free(crew);
}

void crew_run(struct crew *crew, struct task *task)
{
    pthread_mutex_lock(&crew->mutex);
    STAILQ_INSERT_TAIL(&crew->tasks, task, link);
    bool enough = ++crew->queued <= crew->idle;
    pthread_mutex_unlock(&crew->mutex);
    pthread_cond_signal(enough ? &crew->has_task : &crew->needs_supervisor);
}

void crew_wake(struct crew *crew)
{
    if (!atomic_load(&crew->asleep))
        return;
    pthread_mutex_lock(&crew->mutex);
    atomic_store(&crew->asleep, false);
    pthread_cond_signal(&crew->needs_supervisor);
    pthread_mutex_unlock(&crew->mutex);
}
