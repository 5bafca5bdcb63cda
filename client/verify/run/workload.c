#include "client/verify/run/workload.h"

#include "client/verify/base/mix.h"
#include "client/verify/run/completion.h"
#include "client/verify/run/order.h"
#include "client/verify/run/worker_setup.h"
#include "common/base.h"

enum {
    IDENTIFY_SAMPLES = 16,
};

static bool may_read(const struct worker *worker)
{
    return !worker->reading_ended && !worker->context->interrupted;
}

static bool may_work(const struct worker *worker)
{
    return !worker->workload_ended && may_read(worker) && worker->queue.now < worker->deadline;
}

static void drop_caches(struct worker *worker)
{
    void (*drop_cache)(const struct engine_file *) = worker->queue.engine->ops->drop_cache;

    for (size_t i = 0; drop_cache && i < worker->target_count; i++) {
        if (worker->targets[i].open)
            drop_cache(&worker->targets[i].file);
    }
}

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

static void read_block(struct worker *worker, const struct queue_block *block)
{
    if (queue_await_room(&worker->queue, DIRECTION_READ, UINT64_MAX) && may_read(worker))
        queue_submit(&worker->queue, block);
}

/* Reads back what was written from one position of the pass up to another. */
static void check_backlog(struct worker *worker, uint64_t from, uint64_t to)
{
    queue_drain(&worker->queue);
    for (uint64_t position = from; position < to && may_read(worker); position++) {
        struct queue_block block = block_at(worker, position);
        if (block.length == 0 || block.direction != DIRECTION_WRITE ||
            !target_expects(block.target, block.offset, &(struct target_expectation){0}))
            continue;
        block.direction = DIRECTION_READ;
        read_block(worker, &block);
    }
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
    for (; position < length && may_work(worker); position++) {
        struct queue_block block = block_at(worker, position);
        if (block.length == 0)
            continue;
        if (!queue_await_room(&worker->queue, block.direction, worker->deadline))
            break;
        resolve_pending_ranges(worker);
        if (!may_work(worker))
            break;
        queue_submit(&worker->queue, &block);
        if (block.direction == DIRECTION_READ)
            continue;
        if (++worker->writes_since_sync == job->fsync)
            completion_sync(worker);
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

/* Reads, in order, all of a target that can be checked. */
static void check_target(struct worker *worker, struct target *target)
{
    struct queue_block block = {target, DIRECTION_READ, .offset = target->stamp.offset};
    uint64_t interval = target->stamp.interval, end = target_end(target);
    struct target_expectation unused;

    for (; block.offset < end && may_read(worker); block.offset += block.length) {
        for (block.length = 0; block.length < MIN(worker->job.block_max, end - block.offset) &&
                               target_expects(target, block.offset + block.length, &unused);)
            block.length += interval;
        if (block.length == 0) {
            block.length = interval;
            worker->verifier.unchecked_bytes += interval;
        } else if (target->basis != TARGET_OWN_WRITES && block.offset >= target->file.size) {
            verifier_check(&worker->verifier, target, block.offset, block.length, NULL, 0);
        } else {
            read_block(worker, &block);
        }
    }
}

static void check(struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count; i++)
        check_target(worker, &worker->targets[i]);
    queue_drain(&worker->queue);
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
    uint64_t started = worker->queue.now;
    run(worker);
    worker->queue.now = clock_now();
    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (worker->stats[i].count != counts[i])
            worker->stats[i].elapsed += worker->queue.now - started;
    }
}

/* Samples the stamps to learn which run wrote the file. Damage would be found without this, but
 * near the start of the file it could be classified wrongly, by comparison with the wrong run. */
static void identify(struct worker *worker, struct target *target)
{
    uint64_t interval = target->stamp.interval, count = target->length / interval;
    uint64_t samples = MIN(count, IDENTIFY_SAMPLES);

    worker->identifying = true;
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t offset = target->stamp.offset + i * count / samples * interval;
        read_block(worker, &(struct queue_block){target, DIRECTION_READ, offset, interval, 0});
    }
    queue_drain(&worker->queue);
    worker->identifying = false;
    if (!(worker->job.rw & JOB_READS) && !worker->job.runtime)
        verifier_expect_loops(target, worker->job.loops);
}

static void reserve_space(struct worker *worker)
{
    const struct engine_ops *ops = worker->queue.engine->ops;

    for (size_t i = 0; ops->reserve && i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        uint64_t start = MAX(target->stamp.offset, target->file.size), end = target_end(target);
        if (target->basis == TARGET_OWN_WRITES && !target->file.is_device && start < end)
            ops->reserve(&target->file, start, end - start, &worker->context->interrupted);
    }
}

void workload_lay_out(struct worker *worker)
{
    const struct job *job = &worker->job;

    worker->queue.done = completion_of_block;
    worker->queue.context = worker;
    worker->deadline = UINT64_MAX;
    if (job->fallocate)
        reserve_space(worker);
    if (!(job->rw & JOB_READS) || job->engine == JOB_NULL)
        return;
    worker->generation = 1;
    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        struct queue_block block = {target, DIRECTION_WRITE, target->stamp.offset, 0, 1};
        if (target->basis != TARGET_OWN_WRITES)
            continue;
        for (; block.offset < target_end(target); block.offset += block.length) {
            block.length = MIN(job->block_max, target_end(target) - block.offset);
            if (!queue_await_room(&worker->queue, DIRECTION_WRITE, UINT64_MAX) || !may_work(worker))
                break;
            queue_submit(&worker->queue, &block);
            worker->laid_out_bytes += block.length;
        }
    }
    completion_sync(worker);
}

static void run_passes(struct worker *worker)
{
    const struct job *job = &worker->job;

    if (job->runtime)
        worker->deadline = clock_now() + job->runtime;
    for (; (job->time_based || worker->pass < job->loops) && may_work(worker); worker->pass++) {
        if (worker->pass > 0 && job->rw & JOB_READS)
            drop_caches(worker);
        run_timed(worker, run_pass);
        if (job_reads_back(job) && may_read(worker)) {
            /* The sync reports a deferred write error as an I/O error, which the check would take
             * for bad data. It also lets the page cache be dropped. */
            if (job->end_fsync)
                end_sync(worker);
            else
                completion_sync(worker);
            drop_caches(worker);
            run_timed(worker, check);
        }
        if (worker_has_bad_ranges(worker) && !(job->tolerated & JOB_BAD_DATA))
            break;
    }
    if (job->end_fsync && job_writes(job))
        end_sync(worker);
}

void workload_run(struct worker *worker)
{
    if (worker->job.rw & JOB_READS || worker->job.verify_only)
        drop_caches(worker);
    for (size_t i = 0; i < worker->target_count && job_checks(&worker->job); i++) {
        if (worker->targets[i].basis == TARGET_STAMPS)
            identify(worker, &worker->targets[i]);
    }
    worker->queue.stats = worker->stats;
    if (worker->job.verify_only)
        run_timed(worker, check);
    else
        run_passes(worker);
    /* Save before closing, which may hang. */
    completion_update_state(worker, true);
    completion_close(worker);
    if (worker->failures_unrecorded)
        completion_update_state(worker, true);

    bool pattern_corrupt = !pattern_is_intact(&worker->pattern);
    pool_audit(&worker->pool);
    worker->bad_memory = pattern_corrupt || worker->pool.corrupt_count > 0;
    for (size_t i = 0; i < worker->target_count; i++)
        verifier_blame_memory(&worker->targets[i], &worker->pool, pattern_corrupt);
    worker_release(worker);
}
