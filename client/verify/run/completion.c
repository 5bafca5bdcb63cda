#include "client/verify/run/completion.h"

#include "client/verify/format/statefile.h"
#include "common/base.h"

#include <inttypes.h>

enum {
    SAVE_PAUSE = 4, /* between saves, wait this many times as long as the last one took */
};

void completion_fail(struct worker *worker, const char *what, const char *path, int error)
{
    const struct engine *engine = worker->queue.engine;
    const char *cause =
        error == -ENOTCONN && engine && engine->ops->failure ? engine->ops->failure(engine) : NULL;

    /* Everything in flight fails with the connection, for the one reason. */
    if (!worker->storage_lost || error != -ENOTCONN)
        log_limited(&worker->log_limit, "cannot %s %s: %s", what, path,
                    cause ? cause : strerror(-error));
    if (worker->error_count++ == 0)
        worker->first_error = -error;
    if (error == -ENOTCONN)
        worker->storage_lost = worker->reading_ended = worker->workload_ended = true;
}

static void fail_io(struct worker *worker, const char *what, const struct target *target,
                    enum direction direction, int error)
{
    completion_fail(worker, what, target->path, error);
    if (worker->job.tolerated & 1U << direction)
        return;
    worker->workload_ended = true;
    worker->reading_ended |= direction == DIRECTION_READ;
}

static void fail_block(struct worker *worker, const struct queue_block *block, int error)
{
    char what[96];

    snprintf(what, sizeof what, "%s %" PRIu64 " bytes at offset %" PRIu64 " of",
             block->direction == DIRECTION_WRITE ? "write" : "read", block->length, block->offset);
    fail_io(worker, what, block->target, block->direction, error);
}

static void finish_write(struct worker *worker, const struct queue_block *block, int error)
{
    struct target *target = block->target;
    struct interval_span span = target_span(target, block->offset, block->length);

    /* A write that was cut off is like one that was never synced: old or new, sector by sector. */
    if (!error || error == -ENOTCONN) {
        generation_map_note_write(&target->generations, span, block->generation);
    } else {
        generation_map_note_failure(&target->generations, span);
        worker->failures_unrecorded = true;
    }
    if (error)
        fail_block(worker, block, error);
}

static void end_workload_on_bad_data(struct worker *worker, const struct target *target)
{
    /* A job that only reads is itself the check, and goes on to list all the damage. */
    if (bad_ranges_any(&target->bad_ranges) && !(worker->job.tolerated & JOB_BAD_DATA) &&
        job_writes(&worker->job))
        worker->workload_ended = true;
}

static void finish_read(struct worker *worker, const struct queue_block *block, const uint8_t *data,
                        uint64_t moved, int error)
{
    struct target *target = block->target;

    if (error) {
        fail_block(worker, block, error);
        worker->verifier.unchecked_bytes += worker->identifying ? 0 : block->length;
    } else if (worker->identifying) {
        verifier_identify(target, block->offset, data, moved);
    } else if (job_checks(&worker->job)) {
        verifier_check(&worker->verifier, target, block->offset, block->length, data, moved);
    } else if (moved < block->length) {
        fail_block(worker, block, -ENODATA);
    }
    worker->has_pending_ranges |= bad_ranges_any(&target->pending_ranges);
    end_workload_on_bad_data(worker, target);
}

void completion_of_block(void *context, const struct queue_block *block, const uint8_t *data,
                         uint64_t moved, int error)
{
    struct worker *worker = context;
    uint64_t total = atomic_load_explicit(&worker->moved_bytes, memory_order_relaxed);

    atomic_store_explicit(&worker->moved_bytes, total + block->length, memory_order_relaxed);
    if (block->direction == DIRECTION_WRITE)
        finish_write(worker, block, error);
    else
        finish_read(worker, block, data, moved, error);
}

void completion_update_state(struct worker *worker, bool save)
{
    struct worker_context *context = worker->context;
    uint64_t started = clock_now();
    bool kept = false;
    int error = 0;

    worker->recorded_unsynced = false;
    for (size_t i = 0; i < worker->target_count && !error; i++) {
        struct target *target = &worker->targets[i];
        if (!target->record)
            continue;
        error = state_update(&context->state, target->record, &target->generations);
        worker->recorded_unsynced |= target->generations.unsynced_count > 0;
        kept = true;
    }
    if (kept && save && !error && context->state_path)
        error = statefile_save(&context->state, context->state_path);
    if (error) {
        completion_fail(worker, "save", context->state_path ? context->state_path : "the state",
                        error);
        worker->workload_ended = true;
    }
    if (!save)
        return;
    worker->failures_unrecorded = false;
    uint64_t ended = clock_now();
    worker->next_save = ended + SAVE_PAUSE * (ended - started);
}

/* After ENOTCONN the unsynced writes stay unsynced: as after a crash, each sector may be old or
 * new. */
static void note_sync_result(struct worker *worker, struct target *target, int error)
{
    if (error == -ENOTCONN)
        return;
    generation_map_note_sync(&target->generations, !error);
    if (!error)
        return;
    worker->failures_unrecorded = true;
    verifier_drop_pending(&worker->verifier, target);
}

static void confirm_pending_ranges(struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        verifier_confirm_pending(target);
        end_workload_on_bad_data(worker, target);
    }
    worker->has_pending_ranges = false;
}

void completion_sync(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    queue_drain(&worker->queue);
    worker->writes_since_sync = 0;
    for (size_t i = 0; i < worker->target_count && !worker->storage_lost; i++) {
        struct target *target = &worker->targets[i];
        if (target->basis != TARGET_OWN_WRITES || target->generations.unsynced_count == 0)
            continue;
        int error = engine->ops->sync(engine, &target->file);
        note_sync_result(worker, target, error);
        if (error)
            fail_io(worker, "sync", target, DIRECTION_WRITE, error);
        worker->syncs += !error;
    }
    if (worker->has_pending_ranges)
        confirm_pending_ranges(worker);
    /* If the records hold unsynced writes, record this sync now. Otherwise the next pass would
     * overwrite their entries in the generation map, and their being durable would be lost. */
    bool save = worker->context->state_path && clock_now() >= worker->next_save;
    if (save || worker->recorded_unsynced)
        completion_update_state(worker, save);
}

void completion_close(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        int error = target->open ? engine->ops->close(engine, &target->file) : 0;
        target->open = false;
        if (!error || worker->storage_lost)
            continue;
        completion_fail(worker, "close", target->path, error);
        /* A file system that defers writes, such as NFS, reports their errors at close if no sync
         * has. */
        if (target->basis == TARGET_OWN_WRITES)
            note_sync_result(worker, target, error);
    }
}
