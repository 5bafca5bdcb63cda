#include "client/verify/crew.h"

#include "client/verify/units.h"
#include "common/base.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define REDRAW (250 * MILLISECOND)
#define SIGNAL_DONE SIGUSR1

struct crew {
    struct worker *workers;
    size_t count;
    void (*task)(struct worker *worker);
    pthread_t leader;
    atomic_size_t running;
    sigset_t signals;
    bool on_terminal;
    uint64_t began, task_began;
    uint64_t interrupted_at;
    uint64_t drawn_at, drawn_bytes;
};

struct hand {
    struct crew *crew;
    struct worker *worker;
    pthread_t thread;
};

/* A job ends with its bytes or with its runtime, whichever comes first. */
static double seconds_left(const struct crew *crew, const struct worker *worker, uint64_t now)
{
    double moved = (double)worker->moved_bytes, left = INFINITY;
    uint64_t spent = crew->task == worker_run ? now - crew->task_began : 0;

    if (moved > 0 && (!worker->job.time_based || worker->job.verify_only))
        left = (worker->planned_bytes - moved) / moved * (double)(now - crew->began);
    if (worker->job.runtime && !worker->job.verify_only)
        left = fmin(left, (double)worker->job.runtime - (double)spent);
    return fmax(left, 0) / SECOND;
}

static void draw(struct crew *crew)
{
    uint64_t now = clock_now(), bytes = 0;
    double left = 0, spent = (double)(now - crew->began) / SECOND;

    for (size_t i = 0; i < crew->count; i++) {
        bytes += crew->workers[i].moved_bytes;
        left = fmax(left, seconds_left(crew, &crew->workers[i], now));
    }
    double rate = (double)(bytes - crew->drawn_bytes) * SECOND / (double)(now - crew->drawn_at);
    fprintf(stderr, "\r%s/s, %.0f%% done", units_bytes(rate).text, 100 * spent / (spent + left));
    if (isfinite(left))
        fprintf(stderr, ", %.0f:%02.0f left", floor(ceil(left) / 60), fmod(ceil(left), 60));
    fputs("\033[K", stderr);
    crew->drawn_at = now;
    crew->drawn_bytes = bytes;
}

static void interrupt(struct crew *crew, int signal_number)
{
    /* timeout(1) and mpirun deliver one signal twice, so a quick second one is no request. */
    if (crew->interrupted_at && clock_now() - crew->interrupted_at > SECOND)
        _Exit(EXIT_SIGNAL + signal_number);
    if (!crew->interrupted_at)
        crew->interrupted_at = clock_now();
    crew->workers->context->interrupted = signal_number;
}

static void watch(struct crew *crew)
{
    while (crew->running > 0) {
        int signal_number = sigtimedwait(&crew->signals, NULL, &(struct timespec){0, REDRAW});
        if (signal_number > 0 && signal_number != SIGNAL_DONE)
            interrupt(crew, signal_number);
        else if (signal_number < 0 && crew->on_terminal)
            draw(crew);
    }
}

static void *serve(void *argument)
{
    struct hand *hand = argument;

    hand->crew->task(hand->worker);
    if (--hand->crew->running == 0)
        pthread_kill(hand->crew->leader, SIGNAL_DONE);
    return NULL;
}

static int run_task(struct crew *crew, struct hand *hands, void (*task)(struct worker *))
{
    size_t started = 0;
    int error = 0;

    crew->task = task;
    crew->task_began = clock_now();
    while (started < crew->count && !error) {
        hands[started] = (struct hand){.crew = crew, .worker = &crew->workers[started]};
        crew->running++;
        error = pthread_create(&hands[started].thread, NULL, serve, &hands[started]);
        if (error)
            crew->running--;
        else
            started++;
    }
    watch(crew);
    while (started > 0)
        pthread_join(hands[--started].thread, NULL);
    return -error;
}

int crew_run(struct worker *workers, size_t count)
{
    struct crew crew = {workers, count, .leader = pthread_self(),
                        .on_terminal = isatty(STDERR_FILENO)};
    struct hand *hands = calloc(count, sizeof *hands);
    sigset_t before;

    if (!hands)
        return -ENOMEM;
    crew.began = crew.drawn_at = clock_now();
    sigemptyset(&crew.signals);
    sigaddset(&crew.signals, SIGINT);
    sigaddset(&crew.signals, SIGTERM);
    sigaddset(&crew.signals, SIGNAL_DONE);
    pthread_sigmask(SIG_BLOCK, &crew.signals, &before);
    int error = run_task(&crew, hands, worker_lay_out);
    if (!error)
        error = run_task(&crew, hands, worker_run);
    if (crew.on_terminal && crew.drawn_at != crew.began)
        fputs("\r\033[K", stderr);
    for (int pending; (pending = sigtimedwait(&crew.signals, NULL, &(struct timespec){0})) > 0;) {
        if (pending != SIGNAL_DONE)
            workers->context->interrupted = pending;
    }
    /* Once interrupted, nothing is left but the report, and nothing should cut that short. */
    if (!workers->context->interrupted)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(hands);
    return error;
}
