#include "client/verify/run/peers.h"

#include "common/base.h"

#include <string.h>

#define POLL_INTERVAL (2 * MILLISECOND)

static bool may_wait(const struct worker *worker)
{
    return !worker->context->interrupted && !worker->dismissed;
}

static void nap(uint64_t duration)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)MIN(duration, POLL_INTERVAL)}, NULL);
}

void peers_await_start(struct worker *worker)
{
    const struct job_peers *options = &worker->job.peers;

    if (!options->wait_for && !options->delay)
        return;
    worker->phase = WORKER_WAITING;
    for (const struct worker *peer = worker->peers; options->wait_for && peer < worker; peer++) {
        if (peer->section == worker->section || strcmp(peer->job.name, options->wait_for) != 0)
            continue;
        while (peer->phase != WORKER_FINISHED && may_wait(worker))
            nap(POLL_INTERVAL);
    }
    uint64_t due = clock_now() + options->delay;
    for (uint64_t now; (now = clock_now()) < due && may_wait(worker);)
        nap(due - now);
    worker->phase = WORKER_RUNNING;
}

/* The job that is furthest behind is never ahead of the mean, so one can always go on. */
bool peers_is_ahead(const struct worker *worker)
{
    const struct job_peers *own = &worker->job.peers;
    double blocks = 0, weights = 0;

    for (size_t i = 0; own->flow && i < worker->peer_count; i++) {
        const struct worker *peer = &worker->peers[i];
        if (!peer->job.peers.flow || peer->job.peers.flow_id != own->flow_id ||
            peer->phase != WORKER_RUNNING)
            continue;
        blocks += (double)peer->flow_blocks;
        weights += (double)peer->job.peers.flow;
    }
    return (double)worker->flow_blocks * weights > blocks * (double)own->flow;
}

static void dismiss_others(struct worker *worker)
{
    unsigned scope = worker->job.peers.exit_scope;

    for (size_t i = 0; i < worker->peer_count; i++) {
        if (scope != JOB_EXIT_GROUP || worker->peers[i].group == worker->group)
            worker->peers[i].dismissed = true;
    }
    if (scope == JOB_EXIT_ALL)
        worker->context->last_stage = true;
}

void peers_finish(struct worker *worker)
{
    const struct job_peers *options = &worker->job.peers;
    bool failed = worker->error_count > 0 || worker_has_bad_ranges(worker);

    if (options->exit_all || (options->exit_all_on_error && failed))
        dismiss_others(worker);
    worker->phase = WORKER_FINISHED;
}
