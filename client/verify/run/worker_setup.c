#include "client/verify/run/worker_setup.h"

#include "client/verify/check/placement.h"
#include "client/verify/config/job_finalize.h"
#include "client/verify/config/job_option.h"
#include "client/verify/run/completion.h"
#include "common/base.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

static int out_of_memory(const struct worker *worker, const char *what)
{
    log_line("job %s: no memory for %s", worker->job.name, what);
    return EXIT_IO_ERROR;
}

static struct engine *new_engine(struct worker *worker)
{
    struct worker_context *context = worker->context;
    unsigned depth = (unsigned)worker->job.depth;

    if (context->server)
        return engine_9p_new(depth, context->server, &context->interrupted);
    switch (worker->job.engine) {
    case JOB_LIBAIO:
        return engine_aio_new(depth);
    case JOB_IO_URING:
        return engine_uring_new(depth);
    case JOB_NULL:
        return engine_null_new(depth);
    case JOB_POSIXAIO:
        return engine_posixaio_new(depth);
    case JOB_SYNC:
        return engine_sync_new();
    case JOB_PVSYNC:
        return engine_pvsync_new();
    case JOB_PVSYNC2:
        return engine_pvsync2_new();
    default:
        return engine_psync_new();
    }
}

static int name_target(struct worker *worker, struct target *target, size_t index)
{
    struct worker_context *context = worker->context;

    if (target_name(target, &worker->job, worker->clone, index, &context->rank) != 0)
        return out_of_memory(worker, "its names");
    if (job_writes(&worker->job))
        return EXIT_SUCCESS;
    target->basis = context->loaded_from ? TARGET_DURABLE : TARGET_WRITTEN;
    if (target_find_records(target, &context->state) != 0)
        return out_of_memory(worker, "its state");
    if (target->record_count > 0)
        return EXIT_SUCCESS;
    target->basis = TARGET_STAMPS;
    if (!context->loaded_from)
        return EXIT_SUCCESS;
    log_line("%s has no record of %s: name the files as the writing run did", context->loaded_from,
             target->path);
    return EXIT_USAGE;
}

/* A job that does not name its pattern or interval takes the recorded one. */
static int make_pattern(struct worker *worker)
{
    struct job *job = &worker->job;
    const struct state_record *record = target_first_record(&worker->targets[0], job);
    struct problem problem;

    if (record) {
        if (!job->pattern)
            job->pattern = record->pattern;
        if (!job_option_given(job, "verify_interval") && job_checks(job))
            job->interval = record->stamp.interval;
    }
    if (job_finalize(job, &problem) != 0) {
        log_line("job %s: %s", job->name, problem.text);
        return EXIT_USAGE;
    }
    int error = pattern_make(&worker->pattern, job->pattern, (uint32_t)job->interval);
    if (!error)
        error = comparator_init(&worker->verifier.comparator, &worker->pattern);
    if (error)
        return out_of_memory(worker, "its pattern");
    worker->verifier.dump = job->dump;
    return EXIT_SUCCESS;
}

static int open_target(struct worker *worker, struct target *target)
{
    const struct job *job = &worker->job;
    struct engine *engine = worker->queue.engine;
    static const int sync_flags[] = {[JOB_SYNC_ALL] = O_SYNC, [JOB_SYNC_DATA] = O_DSYNC};
    int modes = (job->direct ? O_DIRECT : 0) | sync_flags[job->sync];
    int flags = job_writes(job) ? O_RDWR | O_CREAT : O_RDONLY;
    int error = engine->ops->open(engine, target->path, flags | modes, &target->file);

    /* As fio does, a job that reads makes its own file if there is none. */
    if (error == -ENOENT && target->basis == TARGET_STAMPS && !job->verify_only && !job->readonly &&
        job_option_given(job, "size")) {
        target->basis = TARGET_OWN_WRITES;
        error = engine->ops->open(engine, target->path, O_RDWR | O_CREAT | modes, &target->file);
    }
    target->open = !error;
    /* A recorded file that no longer exists is not an I/O error: the check reports its data as
     * missing. */
    if (!error || (error == -ENOENT && target->record_count > 0 && job->verify_only))
        return EXIT_SUCCESS;
    completion_fail(worker, error == -EINVAL && job->direct ? "use direct=1 on" : "open",
                    target->path, error);
    return EXIT_IO_ERROR;
}

static int match_records(struct worker *worker, struct target *target)
{
    for (size_t i = 0; i < target->record_count; i++) {
        struct state_record *record = target->records[i];
        if (record->stamp.offset >= target_end(target) ||
            record->stamp.offset + record->length <= target->stamp.offset)
            continue;
        record->used = true;
        if (!job_checks(&worker->job))
            continue;
        if (record->stamp.interval != target->stamp.interval) {
            log_line("%s was written with verify_interval=%" PRIu32 ", not %" PRIu32, target->path,
                     record->stamp.interval, target->stamp.interval);
            return EXIT_USAGE;
        }
        if (record->stamp.pattern != target->stamp.pattern) {
            log_line("%s was written with another verify_pattern: %.80s", target->path,
                     record->pattern ? record->pattern : "the default");
            return EXIT_USAGE;
        }
    }
    return EXIT_SUCCESS;
}

static int prepare_target(struct worker *worker, struct target *target)
{
    struct worker_context *context = worker->context;
    const struct job *job = &worker->job;
    struct problem problem;
    int status = open_target(worker, target);

    if (!status && target == worker->targets)
        status = make_pattern(worker);
    if (status)
        return status;
    target->stamp = (struct stamp){.run = target->basis == TARGET_OWN_WRITES ? context->run : 0,
                                   .file = stamp_file_id(target->path),
                                   .pattern = worker->pattern.id,
                                   .interval = worker->pattern.interval};
    if (target->basis == TARGET_STAMPS)
        target->stamp.generation = 1;
    if (target_place(target, job, worker->clone, &problem) != 0) {
        log_line("%s %s", target->path, problem.text);
        return EXIT_USAGE;
    }
    if (target->record_count > 0)
        return match_records(worker, target);
    if (generation_map_init(&target->generations, target->length / target->stamp.interval) != 0)
        return out_of_memory(worker, "two bytes an interval: raise verify_interval or lower size");
    return EXIT_SUCCESS;
}

static void estimate_bytes(struct worker *worker)
{
    const struct job *job = &worker->job;
    uint64_t sweeps = 1;

    if (!job->verify_only)
        sweeps = job->loops * (1U + job_reads_back(job) + (job->backlog && job_writes(job)));
    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        bool laid_out = target->basis == TARGET_OWN_WRITES && (job->rw & JOB_READS);
        worker->planned_bytes += (double)target->length * (double)(sweeps + laid_out);
    }
}

static int start_queue(struct worker *worker)
{
    const struct job *job = &worker->job;
    struct queue *queue = &worker->queue;

    queue->pool = &worker->pool;
    queue->job = job;
    if (job->fio || job_option_given(job, "iodepth_batch_submit"))
        queue->batch = job->batch_submit ? job->batch_submit : job->depth;
    if (job_option_given(job, "iodepth_batch_complete_max"))
        queue->engine->most_polled =
            (unsigned)MAX(1, MAX(job->batch_complete_min, job->batch_complete_max));
    queue->interrupted = &worker->context->interrupted;
    int error =
        pool_init(&worker->pool, &worker->pattern, queue->engine->depth, (size_t)job->block_max);
    if (!error)
        error = queue_init(queue);
    if (error)
        return out_of_memory(worker, "its buffers: lower bs or iodepth");
    worker->pool.refill = job->refill || job->refill_buffers;
    worker->engine_name = queue->engine->ops->name;
    worker->depth = queue->engine->depth;
    estimate_bytes(worker);
    return EXIT_SUCCESS;
}

int worker_prepare(struct worker *worker)
{
    size_t count = target_count(&worker->job);
    int status = EXIT_SUCCESS;

    worker->targets = calloc(count, sizeof *worker->targets);
    if (!worker->targets)
        return out_of_memory(worker, "its files");
    worker->target_count = count;
    for (size_t i = 0; i < count && !status; i++)
        status = name_target(worker, &worker->targets[i], i);
    if (status)
        return status;
    worker->queue.engine = new_engine(worker);
    if (!worker->queue.engine)
        return EXIT_IO_ERROR;
    for (size_t i = 0; i < count && !status; i++)
        status = prepare_target(worker, &worker->targets[i]);
    return status ? status : start_queue(worker);
}

static void audit_memory(struct worker *worker)
{
    bool pattern_corrupt = !pattern_is_intact(&worker->pattern);

    pool_audit(&worker->pool);
    worker->bad_memory = pattern_corrupt || worker->pool.corrupt_count > 0;
    for (size_t i = 0; i < worker->target_count; i++)
        verifier_blame_memory(&worker->targets[i], &worker->pool, pattern_corrupt);
}

/* Clones that share a file all remove it, so it may be gone already. */
static void remove_files(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    for (size_t i = 0; i < worker->target_count && !worker->storage_lost; i++) {
        struct target *target = &worker->targets[i];
        if (target->file.is_device || !engine->ops->remove)
            continue;
        int error = engine->ops->remove(engine, target->path);
        target->removed = !error;
        if (error && error != -ENOENT)
            completion_fail(worker, "remove", target->path, error);
    }
}

void worker_finish(struct worker *worker)
{
    /* Save before closing, which may hang. */
    completion_update_state(worker, true);
    completion_close(worker);
    if (worker->failures_unrecorded)
        completion_update_state(worker, true);
    audit_memory(worker);
    if (worker->job.unlink)
        remove_files(worker);
    worker_release(worker);
}

void worker_release(struct worker *worker)
{
    struct engine *engine = worker->queue.engine;

    completion_close(worker);
    for (size_t i = 0; i < worker->target_count; i++) {
        if (worker->targets[i].basis == TARGET_OWN_WRITES)
            generation_map_free(&worker->targets[i].generations);
    }
    if (engine)
        engine->ops->destroy(engine);
    worker->queue.engine = NULL;
    queue_free(&worker->queue);
    pool_free(&worker->pool);
    comparator_free(&worker->verifier.comparator);
    pattern_free(&worker->pattern);
}

void worker_free(struct worker *worker)
{
    worker_release(worker);
    for (size_t i = 0; i < worker->target_count; i++)
        target_free(&worker->targets[i]);
    free(worker->targets);
}
