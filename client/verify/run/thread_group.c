#include "client/verify/run/thread_group.h"

#include "client/verify/base/problem.h"
#include "common/base.h"

#include <stdlib.h>
#include <unistd.h>

#define REDRAW (250 * MILLISECOND)
#define SIGNAL_DONE SIGUSR1

struct thread {
    struct thread_group *group;
    size_t index;
    pthread_t id;
};

void thread_group_begin(struct thread_group *group)
{
    group->main_thread = pthread_self();
    group->on_terminal = isatty(STDERR_FILENO);
    sigemptyset(&group->signals);
    sigaddset(&group->signals, SIGINT);
    sigaddset(&group->signals, SIGTERM);
    sigaddset(&group->signals, SIGNAL_DONE);
    pthread_sigmask(SIG_BLOCK, &group->signals, &group->mask_before);
}

static void interrupt(struct thread_group *group, int signal_number)
{
    /* A second signal exits at once. But timeout(1) and mpirun deliver one signal twice, so a
     * repeat within a second is ignored. */
    if (group->interrupted_at && clock_now() - group->interrupted_at > SECOND)
        _Exit(EXIT_SIGNAL + signal_number);
    if (!group->interrupted_at)
        group->interrupted_at = clock_now();
    *group->interrupted = signal_number;
}

static void redraw(struct thread_group *group)
{
    fputc('\r', stderr);
    group->print_progress(group->context);
    fputs("\033[K", stderr);
    group->has_printed = true;
}

static void wait_for_threads(struct thread_group *group)
{
    while (group->running > 0) {
        int signal_number = sigtimedwait(&group->signals, NULL, &(struct timespec){0, REDRAW});
        if (signal_number > 0 && signal_number != SIGNAL_DONE)
            interrupt(group, signal_number);
        else if (signal_number < 0 && group->on_terminal)
            redraw(group);
    }
}

static void *thread_main(void *argument)
{
    const struct thread *thread = argument;
    struct thread_group *group = thread->group;

    group->task(group->context, thread->index);
    if (--group->running == 0)
        pthread_kill(group->main_thread, SIGNAL_DONE);
    return NULL;
}

int thread_group_run(struct thread_group *group, thread_group_task_fn *task)
{
    struct thread *threads = calloc(group->count, sizeof *threads);
    size_t started = 0;
    int error = 0;

    if (!threads)
        return -ENOMEM;
    group->task = task;
    while (started < group->count && !error) {
        threads[started] = (struct thread){.group = group, .index = started};
        group->running++;
        error = pthread_create(&threads[started].id, NULL, thread_main, &threads[started]);
        if (error)
            group->running--;
        else
            started++;
    }
    wait_for_threads(group);
    while (started > 0)
        pthread_join(threads[--started].id, NULL);
    free(threads);
    return -error;
}

void thread_group_end(struct thread_group *group)
{
    if (group->has_printed)
        fputs("\r\033[K", stderr);
    for (int pending; (pending = sigtimedwait(&group->signals, NULL, &(struct timespec){0})) > 0;) {
        if (pending != SIGNAL_DONE)
            *group->interrupted = pending;
    }
    /* After an interrupt only the report is left. Signals stay blocked so as not to cut it
     * short. */
    if (!*group->interrupted)
        pthread_sigmask(SIG_SETMASK, &group->mask_before, NULL);
}
