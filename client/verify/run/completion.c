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
    timeline_mark(worker->queue.timeline, TIMELINE_IO_ERROR);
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

void completion_fail_write(struct worker *worker, const char *what, const struct target *target,
                           int error)
{
    fail_io(worker, what, target, DIRECTION_WRITE, error);
}

static void fail_block(struct worker *worker, const struct queue_block *block, int error)
{
    char what[96];

    snprintf(what, sizeof what, "%s %" PRIu64 " bytes at offset %" PRIu64 " of",
             block->direction == DIRECTION_WRITE ? "write" : "read", block->length, block->offset);
    fail_io(worker, what, block->target, block->direction, error);
    if (error == -EINVAL && worker->job.direct && worker->error_count == 1)
        log_line(
            "direct I/O needs whole sectors of the device; as in fio, 4k is 4096 and 4KiB is 4000");
}

/* For --state_sync: puts writes that have just become durable into the state file. */
static void append_to_state(struct worker *worker, struct target *target,
                            const struct interval_span spans[], size_t count)
{
    struct worker_context *context = worker->context;
    int error = statefile_append(&context->state, context->state_path, target->record,
                                 &target->generations, spans, count);

    if (error) {
        completion_fail(worker, "save", context->state_path, error);
        worker->workload_ended = true;
    }
}

static bool is_journaled(const struct worker *worker, const struct target *target)
{
    return worker->job.state_sync && worker->context->state_path && target->record;
}

/* Saving the whole state is slow, so it is done only now and then. With --state_sync a failure
 * cannot wait: the journal has no line that takes a range back. */
static bool is_save_due(const struct worker *worker)
{
    return worker->context->state_path && (clock_now() >= worker->next_save ||
                                           (worker->job.state_sync && worker->failures_unrecorded));
}

static void note_write(struct worker *worker, const struct queue_block *block, int error)
{
    struct target *target = block->target;
    struct interval_span span = target_span(target, block->offset, block->length);

    if (!error && worker->job.sync) {
        generation_map_note_synced_write(&target->generations, span, block->generation);
        if (is_save_due(worker))
            completion_update_state(worker, true);
        else if (is_journaled(worker, target))
            append_to_state(worker, target, &span, 1);
    } else if (!error || error == -ENOTCONN) {
        /* A write that was cut off is like one that was never synced: old or new, sector by
         * sector. */
        generation_map_note_write(&target->generations, span, block->generation);
    } else {
        generation_map_note_failure(&target->generations, span);
        worker->failures_unrecorded = true;
    }
}

static void finish_write(struct worker *worker, const struct queue_block *block, int error)
{
    block->target->dirty |= !error;
    if (job_is_tracked(&worker->job))
        note_write(worker, block, error);
    if ((error == -ENOSPC || error == -EDQUOT) && worker->job.fills_device)
        worker->workload_ended = true;
    else if (error)
        fail_block(worker, block, error);
}

static void end_workload_on_bad_data(struct worker *worker, const struct target *target)
{
    if (!bad_ranges_any(&target->bad_ranges) || (worker->job.tolerated & JOB_BAD_DATA))
        return;
    /* A job that only reads is itself the check, and goes on to list all the damage. */
    worker->workload_ended |= job_writes(&worker->job);
    worker->reading_ended |= worker->job.verify_fatal;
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

static void journal_sync(struct worker *worker, struct target *target)
{
    const struct generation_map *map = &target->generations;

    if (map->unsynced_count > GENERATION_MAP_MAX_SPANS)
        worker->next_save = 0;
    else if (map->unsynced_count > 0 && !is_save_due(worker))
        append_to_state(worker, target, map->unsynced, map->unsynced_count);
}

/* Adds the latency of each sync to `stats`, unless that is NULL. */
static void sync_targets(struct worker *worker, bool data_only, struct stats *stats)
{
    struct engine *engine = worker->queue.engine;

    queue_drain(&worker->queue);
    for (size_t i = 0; i < worker->target_count && !worker->storage_lost; i++) {
        struct target *target = &worker->targets[i];
        if (!target->dirty)
            continue;
        target->dirty = false;
        uint64_t started = clock_now();
        int error = engine->ops->sync(engine, &target->file, data_only);
        if (!error && stats) {
            uint64_t now = clock_now();
            stats_add(stats, 0, now - started);
            if (!worker->queue.in_ramp)
                timeline_add(worker->queue.timeline, SERIES_SYNC, now, 0, 0, now - started);
        }
        if (!error && is_journaled(worker, target))
            journal_sync(worker, target);
        note_sync_result(worker, target, error);
        if (error)
            completion_fail_write(worker, "sync", target, error);
        worker->syncs += !error;
    }
    if (worker->has_pending_ranges)
        confirm_pending_ranges(worker);
    /* If the records hold unsynced writes, record this sync now. Otherwise the next pass would
     * overwrite their entries in the generation map, and their being durable would be lost. */
    bool save = is_save_due(worker);
    if (save || worker->recorded_unsynced)
        completion_update_state(worker, save);
}

void completion_sync(struct worker *worker)
{
    worker->writes_since_fsync = worker->writes_since_fdatasync = 0;
    sync_targets(worker, false, NULL);
}

void completion_count_write(struct worker *worker)
{
    bool full = ++worker->writes_since_fsync == worker->job.fsync;
    bool data = ++worker->writes_since_fdatasync == worker->job.fdatasync;

    if (full)
        worker->writes_since_fsync = 0;
    if (data)
        worker->writes_since_fdatasync = 0;
    if (full || data)
        sync_targets(worker, !full, &worker->sync_stats);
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
