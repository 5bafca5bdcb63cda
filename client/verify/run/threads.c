#include "client/verify/run/threads.h"

#include "client/verify/base/units.h"
#include "common/base.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define REDRAW (250 * MILLISECOND)
#define SIGNAL_DONE SIGUSR1

struct team {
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
    struct team *team;
    struct worker *worker;
    pthread_t thread;
};

/* A job ends with its bytes or with its runtime, whichever comes first. */
static double seconds_left(const struct team *team, const struct worker *worker, uint64_t now)
{
    double moved = (double)worker->moved_bytes, left = INFINITY;
    uint64_t spent = team->task == worker_run ? now - team->task_began : 0;

    if (moved > 0 && (!worker->job.time_based || worker->job.verify_only))
        left = (worker->planned_bytes - moved) / moved * (double)(now - team->began);
    if (worker->job.runtime && !worker->job.verify_only)
        left = fmin(left, (double)worker->job.runtime - (double)spent);
    return fmax(left, 0) / SECOND;
}

static void draw(struct team *team)
{
    uint64_t now = clock_now(), bytes = 0;
    double left = 0, spent = (double)(now - team->began) / SECOND;

    for (size_t i = 0; i < team->count; i++) {
        bytes += team->workers[i].moved_bytes;
        left = fmax(left, seconds_left(team, &team->workers[i], now));
    }
    double rate = (double)(bytes - team->drawn_bytes) * SECOND / (double)(now - team->drawn_at);
    fprintf(stderr, "\r%s/s, %.0f%% done", units_bytes(rate).text, 100 * spent / (spent + left));
    if (isfinite(left))
        fprintf(stderr, ", %.0f:%02.0f left", floor(ceil(left) / 60), fmod(ceil(left), 60));
    fputs("\033[K", stderr);
    team->drawn_at = now;
    team->drawn_bytes = bytes;
}

static void interrupt(struct team *team, int signal_number)
{
    /* timeout(1) and mpirun deliver one signal twice, so a quick second one is no request. */
    if (team->interrupted_at && clock_now() - team->interrupted_at > SECOND)
        _Exit(EXIT_SIGNAL + signal_number);
    if (!team->interrupted_at)
        team->interrupted_at = clock_now();
    team->workers->context->interrupted = signal_number;
}

static void watch(struct team *team)
{
    while (team->running > 0) {
        int signal_number = sigtimedwait(&team->signals, NULL, &(struct timespec){0, REDRAW});
        if (signal_number > 0 && signal_number != SIGNAL_DONE)
            interrupt(team, signal_number);
        else if (signal_number < 0 && team->on_terminal)
            draw(team);
    }
}

static void *serve(void *argument)
{
    struct hand *hand = argument;

    hand->team->task(hand->worker);
    if (--hand->team->running == 0)
        pthread_kill(hand->team->leader, SIGNAL_DONE);
    return NULL;
}

static int run_task(struct team *team, struct hand *hands, void (*task)(struct worker *))
{
    size_t started = 0;
    int error = 0;

    team->task = task;
    team->task_began = clock_now();
    while (started < team->count && !error) {
        hands[started] = (struct hand){.team = team, .worker = &team->workers[started]};
        team->running++;
        error = pthread_create(&hands[started].thread, NULL, serve, &hands[started]);
        if (error)
            team->running--;
        else
            started++;
    }
    watch(team);
    while (started > 0)
        pthread_join(hands[--started].thread, NULL);
    return -error;
}

int team_run(struct worker *workers, size_t count)
{
    struct team team = {workers, count, .leader = pthread_self(),
                        .on_terminal = isatty(STDERR_FILENO)};
    struct hand *hands = calloc(count, sizeof *hands);
    sigset_t before;

    if (!hands)
        return -ENOMEM;
    team.began = team.drawn_at = clock_now();
    sigemptyset(&team.signals);
    sigaddset(&team.signals, SIGINT);
    sigaddset(&team.signals, SIGTERM);
    sigaddset(&team.signals, SIGNAL_DONE);
    pthread_sigmask(SIG_BLOCK, &team.signals, &before);
    int error = run_task(&team, hands, worker_lay_out);
    if (!error)
        error = run_task(&team, hands, worker_run);
    if (team.on_terminal && team.drawn_at != team.began)
        fputs("\r\033[K", stderr);
    for (int pending; (pending = sigtimedwait(&team.signals, NULL, &(struct timespec){0})) > 0;) {
        if (pending != SIGNAL_DONE)
            workers->context->interrupted = pending;
    }
    /* Once interrupted, nothing is left but the report, and nothing should cut that short. */
    if (!workers->context->interrupted)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(hands);
    return error;
}
