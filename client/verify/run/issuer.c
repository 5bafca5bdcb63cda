#include "client/verify/run/issuer.h"

#include "client/verify/base/mix.h"
#include "client/verify/run/completion.h"
#include "common/base.h"

#include <string.h>

static uint64_t times_loops(const struct job *job, uint64_t count)
{
    uint64_t product;

    if (count == 0 || job->time_based || __builtin_mul_overflow(count, job->loops, &product))
        return UINT64_MAX;
    return product;
}

/* With --fio, jobs that read one file differ in their order, so that none finds the blocks of
 * another in a cache. */
static uint64_t seed_of(const struct worker *worker)
{
    const struct job *job = &worker->job;

    return (job->fio ? mix(job->seed, worker->section) : job->seed) + worker->clone;
}

static void start_runtime(struct worker *worker)
{
    if (worker->job.runtime && !worker->job.verify_only)
        worker->deadline = clock_now() + worker->job.runtime;
}

void issuer_open(struct issuer *issuer, struct worker *worker)
{
    const struct job *job = &worker->job;
    uint64_t length = 0;

    *issuer = (struct issuer){.worker = worker};
    if (pass_init(&issuer->pass, job, seed_of(worker), worker->target_count) != 0) {
        completion_fail(worker, "plan the passes over", worker->targets->path, -ENOMEM);
        worker->workload_ended = true;
        return;
    }
    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        issuer->pass.files[i].length = target->length;
        issuer->pass.files[i].wraps =
            target->stamp.offset == 0 && target->length >= target->file.size;
        length += target->length;
    }
    /* A read that overlaps a write in flight could find either generation. */
    issuer->avoids_overlap =
        !job_tiles(job) && (job->serialize_overlap || (job_writes(job) && job_checks(job)));
    issuer->bytes_left = times_loops(job, job_byte_limit(job, length));
    issuer->blocks_left = times_loops(job, job->io_count);
    issuer->ends_by_bytes = issuer->bytes_left != UINT64_MAX;
    worker->queue.random = ~seed_of(worker);
    trace_open(&issuer->trace, worker);
    worker->queue.in_ramp = job->pace.ramp && !job->verify_only;
    if (worker->queue.in_ramp)
        issuer->ramp_end = clock_now() + job->pace.ramp;
    else
        start_runtime(worker);
}

void issuer_close(struct issuer *issuer)
{
    struct worker *worker = issuer->worker;

    if (worker->queue.in_ramp && worker_may_work(worker))
        log_limited(&worker->log_limit, "job %s ended within its ramp_time, which therefore counts",
                    worker->job.name);
    trace_close(&issuer->trace, worker);
    backlog_free(&issuer->backlog);
    pass_free(&issuer->pass);
}

void issuer_begin_timing(struct issuer *issuer)
{
    struct worker *worker = issuer->worker;

    queue_resume(&worker->queue);
    issuer->began = worker->queue.now;
    issuer->read_back_time = worker->read_back_stats.elapsed;
    for (size_t i = 0; i < DIRECTIONS; i++)
        issuer->counts[i] = worker->stats[i].count;
}

/* Without the time that a mixed job took to read back. */
static uint64_t time_so_far(const struct issuer *issuer)
{
    const struct worker *worker = issuer->worker;
    uint64_t left_out = worker->read_back_stats.elapsed - issuer->read_back_time;

    return MAX(worker->queue.now - issuer->began, left_out) - left_out;
}

void issuer_end_timing(struct issuer *issuer)
{
    struct worker *worker = issuer->worker;

    queue_drain(&worker->queue);
    worker->queue.now = clock_now();
    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (worker->stats[i].count != issuer->counts[i])
            worker->stats[i].elapsed += time_so_far(issuer);
    }
}

static void end_ramp(struct issuer *issuer)
{
    struct worker *worker = issuer->worker;

    memset(worker->stats, 0, sizeof worker->stats);
    memset(&worker->sync_stats, 0, sizeof worker->sync_stats);
    memset(&worker->read_back_stats, 0, sizeof worker->read_back_stats);
    memset(worker->queue.depth_counts, 0, sizeof worker->queue.depth_counts);
    worker->queue.in_ramp = false;
    timeline_begin(worker->queue.timeline);
    issuer_begin_timing(issuer);
    start_runtime(worker);
}

/* On a file system that defers writes, only a sync tells a failed write from bad data. */
static void resolve_pending_ranges(struct worker *worker)
{
    if (worker->has_pending_ranges)
        completion_sync(worker);
}

/* False if the workload ends first. */
static bool await_turn(struct issuer *issuer, const struct queue_block *block)
{
    struct worker *worker = issuer->worker;

    for (bool ready = false; !ready;) {
        if (!worker_may_work(worker))
            return false;
        ready = pace_await(&issuer->pace, worker, block->direction);
        if (worker->queue.in_ramp && worker->queue.now >= issuer->ramp_end)
            end_ramp(issuer);
    }
    if (issuer->avoids_overlap)
        queue_await_clear(&worker->queue, block);
    resolve_pending_ranges(worker);
    return worker_may_work(worker);
}

static void follow_write(struct issuer *issuer, const struct queue_block *block)
{
    struct worker *worker = issuer->worker;

    completion_count_write(worker);
    if (worker->writes_since_fsync == 0)
        trace_add(&issuer->trace, "sync", block->target, 0, 0);
    else if (worker->writes_since_fdatasync == 0)
        trace_add(&issuer->trace, "datasync", block->target, 0, 0);
    if (worker->job.backlog)
        backlog_add(&issuer->backlog, worker, block);
}

static bool issue(struct issuer *issuer, const struct queue_block *block, uint64_t pass_began)
{
    struct worker *worker = issuer->worker;
    bool writes = block->direction == DIRECTION_WRITE;

    if (!await_turn(issuer, block))
        return false;
    trace_add(&issuer->trace, writes ? "write" : "read", block->target, block->offset,
              block->length);
    queue_submit(&worker->queue, block);
    if (writes)
        follow_write(issuer, block);
    pace_count(&issuer->pace, worker, block, issuer->busy + worker->queue.now - pass_began);
    return true;
}

static bool is_within_limits(const struct issuer *issuer)
{
    return issuer->bytes_left > 0 && issuer->blocks_left > 0;
}

bool issuer_has_more(const struct issuer *issuer)
{
    const struct worker *worker = issuer->worker;
    const struct job *job = &worker->job;

    return (job->time_based || issuer->ends_by_bytes || worker->pass < job->loops) &&
           is_within_limits(issuer) && worker_may_work(worker);
}

void issuer_run_pass(struct issuer *issuer)
{
    struct worker *worker = issuer->worker;
    bool is_empty = true;
    uint64_t began = worker->queue.now;

    pass_begin(&issuer->pass, worker->pass++);
    for (struct pass_block next; is_within_limits(issuer) &&
                                 pass_next(&issuer->pass, pace_held_direction(worker), &next);) {
        struct target *target = &worker->targets[next.file];
        struct queue_block block = {target, next.direction, target->stamp.offset + next.offset,
                                    next.length, worker->generation};
        is_empty = false;
        issuer->bytes_left -= MIN(issuer->bytes_left, block.length);
        issuer->blocks_left--;
        if (worker->job.verify_only) {
            if (block.direction == DIRECTION_READ)
                continue;
            block.direction = DIRECTION_READ;
        }
        if (!issue(issuer, &block, began))
            break;
    }
    worker->workload_ended |= is_empty;
    issuer->busy += worker->queue.now - began;
    if (issuer->backlog.count > 0 && !job_checks_whole_passes(&worker->job))
        backlog_check(&issuer->backlog, worker);
    issuer->backlog.count = 0;
    if (job_is_tracked(&worker->job)) {
        queue_drain(&worker->queue);
        resolve_pending_ranges(worker);
    }
}
