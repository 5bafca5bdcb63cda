#include "client/verify/run/prefill.h"

#include "client/verify/base/mix.h"
#include "client/verify/base/units.h"
#include "client/verify/check/placement.h"
#include "client/verify/run/completion.h"
#include "common/base.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK MIB

/* A job that checks what an earlier run wrote must find it missing, and not have it made up. */
static bool wants_filling(const struct job *job)
{
    if (job->readonly || job->verify_only || (!job_writes(job) && job_checks(job)))
        return false;
    return job->overwrite || (job->fio && (job->rw & JOB_READS));
}

static int write_whole(struct engine *engine, struct engine_io *io)
{
    enum io_progress progress = IO_SHORT;

    while (progress == IO_SHORT) {
        engine->ops->submit(engine, io);
        engine_reap(engine, true);
        if (io->result < 0)
            return (int)io->result;
        progress = io_range_advance(&io->range, (size_t)io->result, true);
    }
    return progress == IO_STALLED ? -EIO : 0;
}

static int append(struct worker *worker, const struct engine_file *file, uint64_t end)
{
    struct engine *engine = worker->queue.engine;
    uint64_t *words = malloc(CHUNK), key = mix(worker->context->run, file->inode);
    int error = words ? 0 : -ENOMEM;

    for (uint64_t offset = file->size; offset < end && !error; offset += CHUNK) {
        size_t length = (size_t)MIN(CHUNK, end - offset);
        for (size_t i = 0; i < howmany(length, sizeof *words); i++)
            words[i] = mix(key, offset / sizeof *words + i);
        error =
            write_whole(engine, &(struct engine_io){file, DIRECTION_WRITE,
                                                    .range = {offset, (uint8_t *)words, length}});
        worker->laid_out_bytes += error ? 0 : length;
    }
    free(words);
    return error ? error : engine->ops->sync(engine, file, false);
}

static int fill(struct worker *worker, const char *path, uint64_t end)
{
    struct engine *engine = worker->queue.engine;
    struct engine_file file;
    int error = engine->ops->open(engine, path, O_WRONLY | O_CREAT, &file);

    if (error)
        return error;
    if (isatty(STDERR_FILENO))
        log_line("laying out %s to %s", path, units_bytes((double)end).text);
    error = append(worker, &file, end);
    int close_error = engine->ops->close(engine, &file);
    return error ? error : close_error;
}

int prefill_target(struct worker *worker, struct target *target)
{
    const struct job *job = &worker->job;
    struct engine *engine = worker->queue.engine;
    struct target probe = *target;
    struct problem problem;

    if (job->engine == JOB_NULL || (!job->fio && !job->overwrite && job->may_create))
        return EXIT_SUCCESS;
    int error = engine->ops->open(engine, target->path, O_RDONLY, &probe.file);
    if (!error)
        engine->ops->close(engine, &probe.file);
    /* The job's own open reports the rest. */
    if ((error && error != -ENOENT) || probe.file.is_device || job->verify_only)
        return EXIT_SUCCESS;
    /* A worker before this one may have filled it. */
    target->file.size = probe.file.size;
    if (error && !job->may_create) {
        completion_fail(worker, "open, with allow_file_create=0,", target->path, error);
        return EXIT_IO_ERROR;
    }
    if (target_place(&probe, job, worker->clone, &problem) != 0) {
        log_line("%s %s", target->path, problem.text);
        return EXIT_USAGE;
    }
    if (!wants_filling(job) || target_end(&probe) <= probe.file.size)
        return EXIT_SUCCESS;
    error = fill(worker, target->path, target_end(&probe));
    if (error)
        completion_fail(worker, "lay out", target->path, error);
    target->prefilled = target_end(&probe) - probe.file.size;
    target->file.size = target_end(&probe);
    return error ? EXIT_IO_ERROR : EXIT_SUCCESS;
}
