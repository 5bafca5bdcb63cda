#include "client/verify/run/workload.h"

#include "client/verify/base/mix.h"
#include "client/verify/config/job_option.h"
#include "client/verify/run/completion.h"
#include "client/verify/run/layout.h"
#include "client/verify/run/order.h"
#include "client/verify/run/readback.h"
#include "client/verify/run/worker_setup.h"
#include "common/base.h"

/* The block at a position of a pass, which goes round the files in turn. It may be empty. */
static struct queue_block block_at(const struct worker *worker, uint64_t position)
{
    const struct job *job = &worker->job;
    size_t file = (size_t)(position % worker->target_count);
    struct target *target = &worker->targets[file];
    uint64_t key = mix(mix(job->seed + worker->clone, worker->pass), file);
    struct order order = {target->length, job->block_min, job->block_max, key,
                          job->rw & JOB_RANDOM};
    struct queue_block block = {target, DIRECTION_WRITE, .generation = worker->generation};

    position /= worker->target_count;
    if (position >= order_count(&order))
        return block;
    struct order_block place = order_block_at(&order, position);
    block.offset = target->stamp.offset + place.offset;
    block.length = place.length;
    /* Now and then a pass writes everything: see generation_map.h. */
    bool refreshes = worker->generation % GENERATION_MAP_REFRESH == 0;
    if (job->read_percent == 100 ||
        (!refreshes && mix(key + 1, position) % 100 < job->read_percent))
        block.direction = DIRECTION_READ;
    return block;
}

static uint64_t pass_length(const struct worker *worker)
{
    struct order longest = {0, worker->job.block_min, worker->job.block_max, 0, false};

    for (size_t i = 0; i < worker->target_count; i++)
        longest.length = MAX(longest.length, worker->targets[i].length);
    return order_count(&longest) * worker->target_count;
}

/* Reads back what was written from one position of the pass up to another. */
static void check_backlog(struct worker *worker, uint64_t from, uint64_t to)
{
    readback_begin(worker);
    for (uint64_t position = from; position < to && worker_may_read(worker); position++) {
        struct queue_block block = block_at(worker, position);
        if (block.length == 0 || block.direction != DIRECTION_WRITE ||
            !target_can_check(block.target, block.offset))
            continue;
        block.direction = DIRECTION_READ;
        readback_block(worker, &block);
    }
    readback_end(worker);
}

/* On a file system that defers writes, only a sync tells a failed write from bad data. */
static void resolve_pending_ranges(struct worker *worker)
{
    if (worker->has_pending_ranges)
        completion_sync(worker);
}

static void run_pass(struct worker *worker)
{
    const struct job *job = &worker->job;
    uint64_t length = pass_length(worker), position = 0, backlog = 0, backlog_start = 0;

    /* This pass overwrites entries of the generation map, so first record whether they were durable
     * or had failed. */
    if (worker->generation > 0)
        completion_update_state(worker, worker->failures_unrecorded);
    worker->generation += job->read_percent < 100;
    for (; position < length && worker_may_work(worker); position++) {
        struct queue_block block = block_at(worker, position);
        if (block.length == 0)
            continue;
        if (!queue_await_room(&worker->queue, block.direction, worker->deadline))
            break;
        resolve_pending_ranges(worker);
        if (!worker_may_work(worker))
            break;
        queue_submit(&worker->queue, &block);
        if (block.direction == DIRECTION_READ)
            continue;
        completion_count_write(worker);
        if (++backlog == job->backlog) {
            check_backlog(worker, backlog_start, position + 1);
            backlog_start = position + 1;
            backlog = 0;
        }
    }
    if (job->backlog && backlog && !job->do_verify)
        check_backlog(worker, backlog_start, position);
    queue_drain(&worker->queue);
    resolve_pending_ranges(worker);
}

static void end_sync(struct worker *worker)
{
    uint64_t started = clock_now();

    completion_sync(worker);
    worker->stats[DIRECTION_WRITE].elapsed += clock_now() - started;
}

/* Runs a pass, and charges its time to each direction in which it moved data. */
static void run_timed(struct worker *worker, void (*run)(struct worker *))
{
    uint64_t counts[] = {worker->stats[0].count, worker->stats[1].count};

    queue_resume(&worker->queue);
    uint64_t started = worker->queue.now, read_back = worker->read_back_stats.elapsed;
    run(worker);
    worker->queue.now = clock_now();
    started += worker->read_back_stats.elapsed - read_back;
    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (worker->stats[i].count != counts[i])
            worker->stats[i].elapsed += worker->queue.now - started;
    }
}

void workload_lay_out(struct worker *worker)
{
    worker->queue.done = completion_of_block;
    worker->queue.context = worker;
    worker->deadline = UINT64_MAX;
    layout_reserve(worker);
    if ((worker->job.rw & JOB_READS) && worker->job.engine != JOB_NULL)
        layout_write(worker);
}

/* Whether the page cache is dropped before each pass. */
static bool invalidates(const struct job *job)
{
    return job->invalidate &&
           ((job->rw & JOB_READS) || job->fio || job_option_given(job, "invalidate"));
}

static void run_passes(struct worker *worker)
{
    const struct job *job = &worker->job;

    if (job->runtime)
        worker->deadline = clock_now() + job->runtime;
    for (; (job->time_based || worker->pass < job->loops) && worker_may_work(worker);
         worker->pass++) {
        if (worker->pass > 0 && invalidates(job))
            readback_drop_caches(worker);
        run_timed(worker, run_pass);
        if (job->fsync_on_close && job_writes(job))
            end_sync(worker);
        if (job_reads_back(job) && worker_may_read(worker)) {
            /* The sync reports a deferred write error as an I/O error, which the check would take
             * for bad data. It also lets the page cache be dropped. */
            if (job->end_fsync)
                end_sync(worker);
            else
                completion_sync(worker);
            readback_drop_caches(worker);
            run_timed(worker, readback_all);
        }
        if (worker_has_bad_ranges(worker) && !(job->tolerated & JOB_BAD_DATA))
            break;
    }
    if (job->end_fsync && job_writes(job))
        end_sync(worker);
}

void workload_run(struct worker *worker)
{
    if (invalidates(&worker->job) || worker->job.verify_only)
        readback_drop_caches(worker);
    readback_identify(worker);
    worker->queue.stats = worker->stats;
    if (worker->job.verify_only)
        run_timed(worker, readback_all);
    else
        run_passes(worker);
    layout_trim(worker);
    worker_finish(worker);
}
