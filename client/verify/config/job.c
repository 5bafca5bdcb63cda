#include "client/verify/config/job.h"

#include <string.h>

struct job job_defaults(void)
{
    return (struct job){.name = "verify",
                        .rw = JOB_WRITES,
                        .read_percent = 50,
                        .depth = 1,
                        .clones = 1,
                        .files = 1,
                        .loops = 1,
                        .verify = JOB_VERIFY_FULL,
                        .fallocate = JOB_FALLOCATE_NATIVE,
                        .do_verify = true,
                        .batch_submit = 1,
                        .batch_complete_min = 1,
                        .invalidate = true,
                        .may_create = true,
                        .repeatable = true,
                        .pace = {.cycle_ms = 1000, .think_blocks = 1},
                        .logs.per_job = true};
}

struct job job_fio_defaults(void)
{
    struct job job = job_defaults();

    job.fio = true;
    job.rw = JOB_READS;
    job.verify = JOB_VERIFY_NONE;
    job.advice = JOB_ADVISE_BY_RW;
    return job;
}

bool job_any_writes(const struct job jobs[], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (job_writes(&jobs[i]))
            return true;
    }
    return false;
}

bool job_draws_offsets(const struct job *job)
{
    if (!(job->rw & JOB_RANDOM))
        return false;
    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (job->align[i] && job->align[i] != job->blocks[i].range.least)
            return true;
    }
    return job->distribution.kind != JOB_UNIFORM ||
           (job->no_random_map && job->generator == JOB_MAY_REPEAT);
}

static bool same_blocks(const struct job_blocks *one, const struct job_blocks *other)
{
    size_t size = one->split.count * sizeof(uint64_t);

    return one->range.least == other->range.least && one->range.most == other->range.most &&
           one->split.count == other->split.count &&
           memcmp(one->split.sizes, other->split.sizes, size) == 0 &&
           memcmp(one->split.percents, other->split.percents, size) == 0;
}

bool job_parts_directions(const struct job *job)
{
    if (!job_mixes(job))
        return false;
    /* fio keeps a sequential position for each direction. */
    return (job->fio && !(job->rw & JOB_RANDOM)) ||
           !same_blocks(&job->blocks[DIRECTION_READ], &job->blocks[DIRECTION_WRITE]);
}

bool job_tiles(const struct job *job)
{
    return !job->skip && !job->stride.skip && !job_draws_offsets(job) && !job_parts_directions(job);
}

uint64_t job_byte_limit(const struct job *job, uint64_t length)
{
    if (job->io_size.value)
        return job_bytes_of(job->io_size, length);
    /* Beside filesize, size only says how much to move. */
    if (job->file_size.most && !job->size.percent && job->size.value < length)
        return job->size.value;
    return 0;
}

bool job_leaves_gaps(const struct job *job)
{
    /* A mixed job of ours writes all of its range first. */
    if (job_mixes(job))
        return job->fio;
    return (job->rw & JOB_WRITES) && (!job_tiles(job) || job->io_size.value || job->io_count ||
                                      (job->file_size.most && job->size.value));
}
