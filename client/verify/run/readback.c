#include "client/verify/run/readback.h"

#include "common/base.h"

enum {
    IDENTIFY_SAMPLES = 16,
};

void readback_drop_caches(struct worker *worker)
{
    void (*drop_cache)(const struct engine_file *) = worker->queue.engine->ops->drop_cache;

    for (size_t i = 0; drop_cache && i < worker->target_count; i++) {
        if (worker->targets[i].open)
            drop_cache(&worker->targets[i].file);
    }
}

/* A job that only writes reports its read-back as its reads, as fio does. In a mixed job that would
 * falsify the figures of the reads that it was asked to make. */
static bool counts_apart(const struct job *job)
{
    return job_writes(job) && (job->rw & JOB_READS);
}

void readback_begin(struct worker *worker)
{
    queue_drain(&worker->queue);
    if (!counts_apart(&worker->job))
        return;
    worker->queue.read_back_stats = &worker->read_back_stats;
    worker->read_back_began = clock_now();
}

void readback_block(struct worker *worker, const struct queue_block *block)
{
    if (queue_await_room(&worker->queue, DIRECTION_READ, UINT64_MAX) && worker_may_read(worker))
        queue_submit(&worker->queue, block);
}

void readback_end(struct worker *worker)
{
    if (!counts_apart(&worker->job))
        return;
    queue_drain(&worker->queue);
    worker->queue.read_back_stats = NULL;
    worker->read_back_stats.elapsed += clock_now() - worker->read_back_began;
}

static void read_target(struct worker *worker, struct target *target)
{
    struct queue_block block = {target, DIRECTION_READ, .offset = target->stamp.offset};
    uint64_t interval = target->stamp.interval, end = target_end(target);

    for (; block.offset < end && worker_may_read(worker); block.offset += block.length) {
        for (block.length = 0; block.length < MIN(worker->job.block_max, end - block.offset) &&
                               target_can_check(target, block.offset + block.length);)
            block.length += interval;
        if (block.length == 0) {
            block.length = interval;
            worker->verifier.unchecked_bytes += interval;
        } else if (target->basis != TARGET_OWN_WRITES && block.offset >= target->file.size) {
            verifier_check(&worker->verifier, target, block.offset, block.length, NULL, 0);
        } else {
            readback_block(worker, &block);
        }
    }
}

void readback_all(struct worker *worker)
{
    readback_begin(worker);
    for (size_t i = 0; i < worker->target_count; i++)
        read_target(worker, &worker->targets[i]);
    queue_drain(&worker->queue);
    readback_end(worker);
}

static void identify(struct worker *worker, struct target *target)
{
    /* Direct I/O may need more than an interval at a time, and the block size is known to do. */
    uint64_t size = worker->job.direct ? worker->job.block_min : target->stamp.interval;
    uint64_t count = howmany(target->length, size), samples = MIN(count, IDENTIFY_SAMPLES);

    worker->identifying = true;
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t at = i * count / samples * size;
        readback_block(worker,
                       &(struct queue_block){target, DIRECTION_READ, target->stamp.offset + at,
                                             MIN(size, target->length - at), 0});
    }
    queue_drain(&worker->queue);
    worker->identifying = false;
    if (!(worker->job.rw & JOB_READS) && !worker->job.runtime && !job_leaves_gaps(&worker->job))
        verifier_expect_loops(target, worker->job.loops);
}

void readback_identify(struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count && job_checks(&worker->job); i++) {
        if (worker->targets[i].basis == TARGET_STAMPS)
            identify(worker, &worker->targets[i]);
    }
}
