#include "client/verify/run/threads.h"

#include "client/verify/base/units.h"
#include "client/verify/run/workload.h"
#include "common/base.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define REDRAW (250 * MILLISECOND)
#define SIGNAL_DONE SIGUSR1

struct threads {
    struct worker *workers;
    size_t count;
    void (*task)(struct worker *worker);
    pthread_t main_thread;
    atomic_size_t running;
    sigset_t signals;
    bool on_terminal;
    uint64_t began, task_began;
    uint64_t interrupted_at;
    uint64_t drawn_at, drawn_bytes;
};

struct thread {
    struct threads *threads;
    struct worker *worker;
    pthread_t id;
};

/* A job ends with its bytes or with its runtime, whichever comes first. */
static double seconds_left(const struct threads *threads, const struct worker *worker, uint64_t now)
{
    double moved = (double)worker->moved_bytes, left = INFINITY;
    uint64_t spent = threads->task == workload_run ? now - threads->task_began : 0;

    if (moved > 0 && (!worker->job.time_based || worker->job.verify_only))
        left = (worker->planned_bytes - moved) / moved * (double)(now - threads->began);
    if (worker->job.runtime && !worker->job.verify_only)
        left = fmin(left, (double)worker->job.runtime - (double)spent);
    return fmax(left, 0) / SECOND;
}

static void draw_progress(struct threads *threads)
{
    uint64_t now = clock_now(), bytes = 0;
    double left = 0, spent = (double)(now - threads->began) / SECOND;

    for (size_t i = 0; i < threads->count; i++) {
        bytes += threads->workers[i].moved_bytes;
        left = fmax(left, seconds_left(threads, &threads->workers[i], now));
    }
    double rate =
        (double)(bytes - threads->drawn_bytes) * SECOND / (double)(now - threads->drawn_at);
    fprintf(stderr, "\r%s/s, %.0f%% done", units_bytes(rate).text, 100 * spent / (spent + left));
    if (isfinite(left))
        fprintf(stderr, ", %.0f:%02.0f left", floor(ceil(left) / 60), fmod(ceil(left), 60));
    fputs("\033[K", stderr);
    threads->drawn_at = now;
    threads->drawn_bytes = bytes;
}

static void interrupt(struct threads *threads, int signal_number)
{
    /* A second signal exits at once. But timeout(1) and mpirun deliver one signal twice, so a
     * repeat within a second is ignored. */
    if (threads->interrupted_at && clock_now() - threads->interrupted_at > SECOND)
        _Exit(EXIT_SIGNAL + signal_number);
    if (!threads->interrupted_at)
        threads->interrupted_at = clock_now();
    threads->workers->context->interrupted = signal_number;
}

static void wait_for_threads(struct threads *threads)
{
    while (threads->running > 0) {
        int signal_number = sigtimedwait(&threads->signals, NULL, &(struct timespec){0, REDRAW});
        if (signal_number > 0 && signal_number != SIGNAL_DONE)
            interrupt(threads, signal_number);
        else if (signal_number < 0 && threads->on_terminal)
            draw_progress(threads);
    }
}

static void *thread_main(void *argument)
{
    struct thread *thread = argument;

    thread->threads->task(thread->worker);
    if (--thread->threads->running == 0)
        pthread_kill(thread->threads->main_thread, SIGNAL_DONE);
    return NULL;
}

static int run_task(struct threads *threads, struct thread *list, void (*task)(struct worker *))
{
    size_t started = 0;
    int error = 0;

    threads->task = task;
    threads->task_began = clock_now();
    while (started < threads->count && !error) {
        list[started] = (struct thread){.threads = threads, .worker = &threads->workers[started]};
        threads->running++;
        error = pthread_create(&list[started].id, NULL, thread_main, &list[started]);
        if (error)
            threads->running--;
        else
            started++;
    }
    wait_for_threads(threads);
    while (started > 0)
        pthread_join(list[--started].id, NULL);
    return -error;
}

int threads_run(struct worker *workers, size_t count)
{
    struct threads threads = {workers, count, .main_thread = pthread_self(),
                              .on_terminal = isatty(STDERR_FILENO)};
    struct thread *list = calloc(count, sizeof *list);
    sigset_t before;

    if (!list)
        return -ENOMEM;
    threads.began = threads.drawn_at = clock_now();
    sigemptyset(&threads.signals);
    sigaddset(&threads.signals, SIGINT);
    sigaddset(&threads.signals, SIGTERM);
    sigaddset(&threads.signals, SIGNAL_DONE);
    pthread_sigmask(SIG_BLOCK, &threads.signals, &before);
    int error = run_task(&threads, list, workload_lay_out);
    if (!error)
        error = run_task(&threads, list, workload_run);
    if (threads.on_terminal && threads.drawn_at != threads.began)
        fputs("\r\033[K", stderr);
    for (int pending;
         (pending = sigtimedwait(&threads.signals, NULL, &(struct timespec){0})) > 0;) {
        if (pending != SIGNAL_DONE)
            workers->context->interrupted = pending;
    }
    /* After an interrupt only the report is left. Signals stay blocked so as not to cut it
     * short. */
    if (!workers->context->interrupted)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(list);
    return error;
}
