#include "client/verify/run/layout.h"

#include "client/verify/run/completion.h"
#include "common/base.h"

#include <string.h>

static bool in_same_directory(const char *one, const char *other)
{
    size_t length = (size_t)(basename(one) - one);

    return length == (size_t)(basename(other) - other) && memcmp(one, other, length) == 0;
}

/* fsync(2) of a file does not promise that its name survives a crash. An empty file counts as new,
 * since the run that made it may have been killed before it got here. */
static void sync_directories(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;
    const char *last = NULL;

    for (size_t i = 0; engine->ops->sync_directory && i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        if (target->basis != TARGET_OWN_WRITES || target->file.size > 0 || target->file.is_device ||
            (last && in_same_directory(last, target->path)))
            continue;
        last = target->path;
        int error = engine->ops->sync_directory(engine, target->path);
        if (error == -EACCES)
            log_limited(&worker->log_limit,
                        "may not read the directory of %s, so its name is not synced", last);
        else if (error)
            completion_fail_write(worker, "sync the directory of", target, error);
    }
}

/* ext4 and XFS complete a direct write that extends a file before they take the next, so on a file
 * that has not been sized any iodepth is 1. */
static enum engine_reservation reservation_of(const struct worker *worker)
{
    const struct job *job = &worker->job;

    if (job->fallocate == JOB_FALLOCATE_TRUNCATE)
        return ENGINE_SIZE;
    if (job->fallocate == JOB_FALLOCATE_KEEP)
        return ENGINE_SPACE;
    if (job->fallocate == JOB_FALLOCATE_POSIX || job->fio || job->create_only ||
        (job->direct && worker->depth > 1))
        return ENGINE_SPACE_AND_SIZE;
    return ENGINE_SPACE;
}

void layout_reserve(struct worker *worker)
{
    const struct engine_ops *ops = worker->queue.engine->ops;
    enum engine_reservation reservation = reservation_of(worker);

    sync_directories(worker);
    if (!ops->reserve || worker->job.fallocate == JOB_FALLOCATE_NONE)
        return;
    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        uint64_t start = MAX(target->stamp.offset, target->file.size), end = target_end(target);
        if (target->basis != TARGET_OWN_WRITES || target->file.is_device || start >= end)
            continue;
        /* ftruncate(2) also shrinks, so it is left to the job that reaches furthest. */
        if (reservation == ENGINE_SIZE && target->outreached)
            continue;
        bool done = ops->reserve(&target->file, start, end - start, reservation,
                                 &worker->context->interrupted);
        target->extended = done && reservation != ENGINE_SPACE;
    }
}

void layout_write(struct worker *worker)
{
    worker->generation = 1;
    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        struct queue_block block = {target, DIRECTION_WRITE, target->stamp.offset, 0, 1};
        if (target->basis != TARGET_OWN_WRITES)
            continue;
        for (; block.offset < target_end(target); block.offset += block.length) {
            block.length = MIN(worker->job.block_max, target_end(target) - block.offset);
            if (!queue_await_room(&worker->queue, DIRECTION_WRITE, UINT64_MAX) ||
                !worker_may_work(worker))
                break;
            queue_submit(&worker->queue, &block);
            worker->laid_out_bytes += block.length;
        }
    }
    completion_sync(worker);
}

void layout_trim(struct worker *worker)
{
    if (worker->job.fallocate != JOB_FALLOCATE_NATIVE || worker->job.fio)
        return;
    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        uint64_t end =
            target->stamp.offset + target->generations.touched.end * target->stamp.interval;
        if (target->extended && !target->shared && end < target_end(target))
            worker->queue.engine->ops->trim(&target->file, target_end(target),
                                            MAX(end, target->file.size));
    }
}
