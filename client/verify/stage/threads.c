#include "client/verify/stage/threads.h"

#include "client/verify/base/units.h"
#include "client/verify/run/peers.h"
#include "client/verify/run/thread_group.h"
#include "client/verify/run/worker_timeline.h"
#include "client/verify/run/workload.h"
#include "common/base.h"

#include <math.h>

struct threads {
    struct worker *workers;
    size_t count;
    uint64_t began;
    uint64_t workload_began; /* 0 during the layout */
    uint64_t drawn_at, drawn_bytes;
};

static uint64_t planned_time(const struct job *job)
{
    return job->peers.delay + job->pace.ramp + job->runtime;
}

/* A job ends with its bytes or with its runtime, whichever comes first. */
static double seconds_left(const struct threads *threads, const struct worker *worker, uint64_t now)
{
    double moved = (double)worker->moved_bytes, left = INFINITY;
    uint64_t spent = threads->workload_began ? now - threads->workload_began : 0;

    if (moved > 0 && (!worker->job.time_based || worker->job.verify_only))
        left = (worker->planned_bytes - moved) / moved * (double)(now - threads->began);
    if (worker->job.runtime && !worker->job.verify_only)
        left = fmin(left, (double)planned_time(&worker->job) - (double)spent);
    return fmax(left, 0) / SECOND;
}

static void print_progress(void *context)
{
    struct threads *threads = context;
    uint64_t now = clock_now(), bytes = 0;
    double left = 0, spent = (double)(now - threads->began) / SECOND;

    for (size_t i = 0; i < threads->count; i++) {
        bytes += threads->workers[i].moved_bytes;
        left = fmax(left, seconds_left(threads, &threads->workers[i], now));
    }
    double rate =
        (double)(bytes - threads->drawn_bytes) * SECOND / (double)(now - threads->drawn_at);
    fprintf(stderr, "%s/s, %.0f%% done", units_bytes(rate).text, 100 * spent / (spent + left));
    if (isfinite(left))
        fprintf(stderr, ", %.0f:%02.0f left", floor(ceil(left) / 60), fmod(ceil(left), 60));
    threads->drawn_at = now;
    threads->drawn_bytes = bytes;
}

static void lay_out(void *context, size_t index)
{
    const struct threads *threads = context;

    workload_lay_out(&threads->workers[index]);
}

static void run_workload(void *context, size_t index)
{
    const struct threads *threads = context;
    struct worker *worker = &threads->workers[index];

    peers_await_start(worker);
    timeline_begin(worker->queue.timeline);
    workload_run(worker);
    worker_timeline_close(worker);
    peers_finish(worker);
}

int threads_run(struct worker *workers, size_t count)
{
    struct threads threads = {.workers = workers, .count = count};
    struct thread_group group = {.count = count,
                                 .context = &threads,
                                 .interrupted = &workers->context->interrupted,
                                 .print_progress = print_progress};

    for (size_t i = 0; i < count; i++) {
        workers[i].peers = workers;
        workers[i].peer_count = count;
    }
    threads.began = threads.drawn_at = clock_now();
    thread_group_begin(&group);
    int error = thread_group_run(&group, lay_out);
    threads.workload_began = clock_now();
    if (!error)
        error = thread_group_run(&group, run_workload);
    thread_group_end(&group);
    return error;
}
