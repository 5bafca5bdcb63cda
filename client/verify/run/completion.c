#include "client/verify/run/completion.h"

#include "common/base.h"

#include <inttypes.h>

enum {
    SAVE_PAUSE = 4, /* times as long as the last save took */
};

void outcome_fail(struct worker *worker, const char *what, const char *path, int error)
{
    const struct engine *engine = worker->queue.engine;
    const char *cause =
        error == -ENOTCONN && engine && engine->ops->failure ? engine->ops->failure(engine) : NULL;

    /* Everything in flight fails with the connection, for the one reason. */
    if (!worker->lost || error != -ENOTCONN)
        log_limited(&worker->log_limit, "cannot %s %s: %s", what, path,
                    cause ? cause : strerror(-error));
    if (worker->error_count++ == 0)
        worker->first_error = -error;
    if (error == -ENOTCONN)
        worker->lost = worker->stopped = worker->halted = true;
}

static void fail_io(struct worker *worker, const char *what, const struct target *target,
                    enum direction direction, int error)
{
    outcome_fail(worker, what, target->path, error);
    if (worker->job.tolerated & 1U << direction)
        return;
    worker->halted = true;
    worker->stopped |= direction == DIRECTION_READ;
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
    struct ledger_span span = target_span(target, block->offset, block->length);

    /* A write that was cut off is like one that was never synced: old or new, sector by sector. */
    if (!error || error == -ENOTCONN) {
        ledger_note_write(&target->ledger, span, block->generation);
    } else {
        ledger_note_failure(&target->ledger, span);
        worker->failures_unrecorded = true;
    }
    if (error)
        fail_block(worker, block, error);
}

static void heed_findings(struct worker *worker, const struct target *target)
{
    /* A job that only reads is itself the check, and goes on to list all the damage. */
    if (findings_any(&target->findings) && !(worker->job.tolerated & JOB_BAD_DATA) &&
        job_writes(&worker->job))
        worker->halted = true;
}

static void finish_read(struct worker *worker, const struct queue_block *block, const uint8_t *data,
                        uint64_t moved, int error)
{
    struct target *target = block->target;

    if (error) {
        fail_block(worker, block, error);
        worker->checker.unchecked_bytes += worker->identifying ? 0 : block->length;
    } else if (worker->identifying) {
        checker_identify(target, block->offset, data, moved);
    } else if (job_checks(&worker->job)) {
        checker_check(&worker->checker, target, block->offset, block->length, data, moved);
    } else if (moved < block->length) {
        fail_block(worker, block, -ENODATA);
    }
    worker->suspicious |= findings_any(&target->suspicions);
    heed_findings(worker, target);
}

void outcome_of_block(void *context, const struct queue_block *block, const uint8_t *data,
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

void outcome_record(struct worker *worker, bool save)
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
        error = state_update(&context->state, target->record, &target->ledger);
        worker->recorded_unsynced |= target->ledger.unsynced_count > 0;
        kept = true;
    }
    if (kept && save && !error && context->state_path)
        error = state_save(&context->state, context->state_path);
    if (error) {
        outcome_fail(worker, "save", context->state_path ? context->state_path : "the state",
                     error);
        worker->halted = true;
    }
    if (!save)
        return;
    worker->failures_unrecorded = false;
    uint64_t ended = clock_now();
    worker->next_save = ended + SAVE_PAUSE * (ended - started);
}

/* With the storage gone, unsynced writes stay what they were: old or new. */
static void settle_writes(struct worker *worker, struct target *target, int error)
{
    if (error == -ENOTCONN)
        return;
    ledger_note_sync(&target->ledger, !error);
    if (!error)
        return;
    worker->failures_unrecorded = true;
    checker_drop_suspicions(&worker->checker, target);
}

static void confirm_suspicions(struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        checker_confirm_suspicions(target);
        heed_findings(worker, target);
    }
    worker->suspicious = false;
}

void outcome_sync(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    queue_drain(&worker->queue);
    worker->writes_since_sync = 0;
    for (size_t i = 0; i < worker->target_count && !worker->lost; i++) {
        struct target *target = &worker->targets[i];
        if (target->basis != TARGET_LEDGER || target->ledger.unsynced_count == 0)
            continue;
        int error = engine->ops->sync(engine, &target->file);
        settle_writes(worker, target, error);
        if (error)
            fail_io(worker, "sync", target, DIRECTION_WRITE, error);
        worker->syncs += !error;
    }
    if (worker->suspicious)
        confirm_suspicions(worker);
    /* What became of an earlier pass's writes must be recorded before this one covers them. */
    bool save = worker->context->state_path && clock_now() >= worker->next_save;
    if (save || worker->recorded_unsynced)
        outcome_record(worker, save);
}

void outcome_close(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    for (size_t i = 0; i < worker->target_count; i++) {
        struct target *target = &worker->targets[i];
        int error = target->open ? engine->ops->close(engine, &target->file) : 0;
        target->open = false;
        if (!error || worker->lost)
            continue;
        outcome_fail(worker, "close", target->path, error);
        /* A file system that writes behind reports here what no sync has asked about. */
        if (target->basis == TARGET_LEDGER)
            settle_writes(worker, target, error);
    }
}
