#include "client/verify/run/worker_setup.h"

#include "client/verify/check/placement.h"
#include "client/verify/config/job_finalize.h"
#include "client/verify/config/job_option.h"
#include "client/verify/run/completion.h"
#include "client/verify/run/prefill.h"
#include "client/verify/run/records.h"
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

/* Returns 0 or a negative errno. */
static int try_open(struct worker *worker, struct target *target, int flags)
{
    static const int sync_flags[] = {[JOB_SYNC_ALL] = O_SYNC, [JOB_SYNC_DATA] = O_DSYNC};
    struct engine *engine = worker->queue.engine;
    int modes = (worker->job.direct ? O_DIRECT : 0) | sync_flags[worker->job.sync];
    int error = engine->ops->open(engine, target->path, flags | modes, &target->file);

    target->open = !error;
    return error;
}

static int fail_to_open(struct worker *worker, const struct target *target, int error)
{
    completion_fail(worker, error == -EINVAL && worker->job.direct ? "use direct=1 on" : "open",
                    target->path, error);
    return EXIT_IO_ERROR;
}

static int find_records(struct worker *worker, struct target *target)
{
    struct worker_context *context = worker->context;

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

static int open_existing(struct worker *worker, struct target *target, size_t index)
{
    const struct job *job = &worker->job;

    if (target_name(target, job, worker->clone, index, &worker->context->rank) != 0)
        return out_of_memory(worker, "its names");
    target->id = stamp_file_id(target->path);
    int error = try_open(worker, target, job_writes(job) ? O_RDWR : O_RDONLY);
    if (error && error != -ENOENT)
        return fail_to_open(worker, target, error);
    int status = worker->context->state_path ? records_confirm(worker, target) : EXIT_SUCCESS;
    return status || job_writes(job) ? status : find_records(worker, target);
}

int worker_open(struct worker *worker)
{
    size_t count = target_count(&worker->job);
    int status = EXIT_SUCCESS;

    worker->targets = calloc(count, sizeof *worker->targets);
    if (!worker->targets)
        return out_of_memory(worker, "its files");
    worker->target_count = count;
    worker->queue.engine = new_engine(worker);
    if (!worker->queue.engine)
        return EXIT_IO_ERROR;
    for (size_t i = 0; i < count && !status; i++)
        status = open_existing(worker, &worker->targets[i], i);
    return status;
}

/* For a file that worker_open did not find. Another job may have made it since. */
static int open_missing(struct worker *worker, struct target *target)
{
    const struct job *job = &worker->job;
    bool may_lay_out = target->basis == TARGET_STAMPS && !job->verify_only &&
                       (job_option_given(job, "size") || job_option_given(job, "filesize"));
    int error = try_open(worker, target, job_writes(job) ? O_RDWR | O_CREAT : O_RDONLY);

    /* A file that was recorded, or that has vanished from its set, is not an I/O error: the check
     * reports its data as missing. fio never passes a file that the checking job had to make. */
    bool is_expected = worker->job_found_data || job->fio;
    if (error == -ENOENT && ((target->record_count > 0 && job->verify_only) ||
                             (may_lay_out && is_expected && job_checks(job))))
        return EXIT_SUCCESS;
    /* As fio does, a job that reads makes its own files if there are none. */
    if (error == -ENOENT && may_lay_out && !job->readonly) {
        target->basis = TARGET_OWN_WRITES;
        error = try_open(worker, target, O_RDWR | O_CREAT);
    }
    return error ? fail_to_open(worker, target, error) : EXIT_SUCCESS;
}

/* A job that checks against records takes its interval from them. */
static int adopt_interval(struct worker *worker)
{
    struct job *job = &worker->job;
    const struct target *target = &worker->targets[0];
    const struct state_record *record = target_first_record(target, job);

    if (!record || !job_checks(job))
        return EXIT_SUCCESS;
    if (job_option_given(job, "verify_interval") && !target_has_interval(target, job->interval)) {
        log_line("%s was written with verify_interval=%" PRIu32 ", not %" PRIu64, target->path,
                 record->stamp.interval, job->interval);
        return EXIT_USAGE;
    }
    job->interval = target_common_interval(target, record, !job_option_given(job, "size"));
    return EXIT_SUCCESS;
}

static int make_verifier(struct worker *worker)
{
    struct job *job = &worker->job;
    struct problem problem;
    size_t most_records = 0;

    if (job_finalize(job, &problem) != 0) {
        log_line("job %s: %s", job->name, problem.text);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < worker->target_count; i++)
        most_records = MAX(most_records, worker->targets[i].record_count);
    worker->verifier.dump = job->dump;
    if (!pattern_get(&worker->patterns, job->pattern, (uint32_t)job->interval) ||
        verifier_init(&worker->verifier, (size_t)job->interval, most_records) != 0)
        return out_of_memory(worker, "its pattern");
    return EXIT_SUCCESS;
}

/* Each record brings its own pattern. One that the job names must be among them. */
static int match_records(struct worker *worker, struct target *target)
{
    const char *given = worker->job.pattern;
    const struct state_record *other = NULL;
    bool matched = !given, skipped = false;

    for (size_t i = 0; i < target->record_count; i++) {
        struct state_record *record = target->records[i];
        uint32_t interval = record->stamp.interval;
        if (record->stamp.offset >= target_end(target) ||
            state_record_end(record) <= target->stamp.offset)
            continue;
        record->used = true;
        if (!job_checks(&worker->job))
            continue;
        if (!target_can_compare(target, record)) {
            log_line("not checked: what was written to %s with verify_interval=%" PRIu32
                     "; give its offset and size to check that part",
                     target->path, interval);
            skipped = true;
            continue;
        }
        const struct pattern *named = pattern_get(&worker->patterns, given, interval);
        target->record_patterns[i] = pattern_get(&worker->patterns, record->pattern, interval);
        if (!named || !target->record_patterns[i])
            return out_of_memory(worker, "its patterns");
        matched |= pattern_matches(named, &record->stamp);
        other = record;
    }
    worker->mismatched |= skipped && target_skips_durable(target);
    if (matched || !other)
        return EXIT_SUCCESS;
    log_line("%s was written with another verify_pattern: %.80s", target->path,
             other->pattern ? other->pattern : "the default");
    return EXIT_USAGE;
}

static int prepare_target(struct worker *worker, struct target *target)
{
    struct worker_context *context = worker->context;
    const struct job *job = &worker->job;
    struct problem problem;

    target->pattern = worker->patterns;
    target->stamp = (struct stamp){.run = target->basis == TARGET_OWN_WRITES ? context->run : 0,
                                   .file = target->id,
                                   .pattern = target->pattern->id,
                                   .interval = target->pattern->interval,
                                   .format = pattern_format(target->pattern)};
    if (target->basis == TARGET_STAMPS)
        target->stamp.generation = 1;
    if (target_place(target, job, worker->clone, &problem) != 0) {
        log_line("%s %s", target->path, problem.text);
        return EXIT_USAGE;
    }
    if (target->record_count > 0)
        return match_records(worker, target);
    if (job_is_tracked(job) &&
        generation_map_init(&target->generations, target->length / target->stamp.interval) != 0)
        return out_of_memory(worker, "two bytes an interval: raise verify_interval or lower size");
    return EXIT_SUCCESS;
}

static void estimate_bytes(struct worker *worker)
{
    const struct job *job = &worker->job;
    uint64_t sweeps = 1, length = 0;

    if (!job->verify_only)
        sweeps = job->loops * (1U + job_reads_back(job) + (job->backlog && job_writes(job)));
    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        bool laid_out = target->basis == TARGET_OWN_WRITES && (job->rw & JOB_READS) && !job->fio;
        worker->planned_bytes += (double)target->length * (double)(sweeps + laid_out);
        length += target->length;
    }
    if (job_byte_limit(job, length) && !job->verify_only)
        worker->planned_bytes +=
            ((double)job_byte_limit(job, length) - (double)length) * (double)sweeps;
}

/* A batch saves system calls and lets the kernel merge neighbours. Random direct I/O has none to
 * merge, and the device would run dry while the batch fills. */
static uint64_t batch_of(const struct worker *worker)
{
    const struct job *job = &worker->job;

    if (job->fio || job_option_given(job, "iodepth_batch_submit"))
        return job->batch_submit ? job->batch_submit : job->depth;
    return job->direct && (job->rw & JOB_RANDOM) && !worker->context->server ? 1 : 0;
}

static int start_queue(struct worker *worker)
{
    const struct job *job = &worker->job;
    struct queue *queue = &worker->queue;

    queue->pool = &worker->pool;
    queue->job = job;
    queue->batch = batch_of(worker);
    if (job_option_given(job, "iodepth_batch_complete_max"))
        queue->engine->most_polled =
            (unsigned)MAX(1, MAX(job->batch_complete_min, job->batch_complete_max));
    queue->interrupted = &worker->context->interrupted;
    int error =
        pool_init(&worker->pool, worker->patterns, queue->engine->depth, (size_t)job->block_max);
    if (!error)
        error = queue_init(queue);
    if (error)
        return out_of_memory(worker, "its buffers: lower bs or iodepth");
    worker->pool.checked = job_checks(job);
    worker->pool.refill = job->refill || job->refill_buffers;
    worker->engine_name = queue->engine->ops->name;
    worker->depth = queue->engine->depth;
    estimate_bytes(worker);
    return EXIT_SUCCESS;
}

int worker_prepare(struct worker *worker)
{
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < worker->target_count && !status; i++) {
        status = prefill_target(worker, &worker->targets[i]);
        if (!status && !worker->targets[i].open)
            status = open_missing(worker, &worker->targets[i]);
    }
    if (!status)
        status = adopt_interval(worker);
    if (!status)
        status = make_verifier(worker);
    for (size_t i = 0; i < worker->target_count && !status; i++)
        status = prepare_target(worker, &worker->targets[i]);
    return status ? status : start_queue(worker);
}

static void audit_memory(struct worker *worker)
{
    bool pattern_corrupt = !pattern_all_intact(worker->patterns);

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
    verifier_free(&worker->verifier);
    pattern_free_all(&worker->patterns);
}

void worker_free(struct worker *worker)
{
    worker_release(worker);
    for (size_t i = 0; i < worker->target_count; i++)
        target_free(&worker->targets[i]);
    free(worker->targets);
}
