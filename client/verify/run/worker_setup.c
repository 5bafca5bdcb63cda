#include "client/verify/run/worker_setup.h"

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
    int direct = job->direct ? O_DIRECT : 0;
    int flags = job_writes(job) ? O_RDWR | O_CREAT : O_RDONLY;
    int error = engine->ops->open(engine, target->path, flags | direct, &target->file);

    /* As fio does, a job that reads makes its own file if there is none. */
    if (error == -ENOENT && target->basis == TARGET_STAMPS && !job->verify_only &&
        job_option_given(job, "size")) {
        target->basis = TARGET_OWN_WRITES;
        error = engine->ops->open(engine, target->path, O_RDWR | O_CREAT | direct, &target->file);
    }
    target->open = !error;
    /* A recorded file that no longer exists is not an I/O error: the check reports its data as
     * missing. */
    if (!error || (error == -ENOENT && target->record_count > 0 && job->verify_only))
        return EXIT_SUCCESS;
    completion_fail(worker, error == -EINVAL && direct ? "use direct=1 on" : "open", target->path,
                    error);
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
    queue->interrupted = &worker->context->interrupted;
    int error =
        pool_init(&worker->pool, &worker->pattern, queue->engine->depth, (size_t)job->block_max);
    if (!error)
        error = queue_init(queue);
    if (error)
        return out_of_memory(worker, "its buffers: lower bs or iodepth");
    worker->pool.refill = job->refill;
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
