#include "client/verify/config/job_blocks.h"

#include "client/verify/config/job_option.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    DEFAULT_BLOCK = 4096,
    DEFAULT_INTERVAL = 4096,
};

static uint64_t gcd(uint64_t one, uint64_t other)
{
    while (other > 0) {
        uint64_t remainder = one % other;
        one = other;
        other = remainder;
    }
    return one;
}

/* Drops the sizes that have no share. A split with one size left is just that size. */
static void settle_split(struct job_blocks *blocks)
{
    struct job_split *split = &blocks->split;
    size_t kept = 0;

    blocks->range = (struct job_range){UINT64_MAX, 0};
    for (size_t i = 0; i < split->count; i++) {
        if (split->percents[i] == 0)
            continue;
        blocks->range.least = MIN(blocks->range.least, split->sizes[i]);
        blocks->range.most = MAX(blocks->range.most, split->sizes[i]);
        split->sizes[kept] = split->sizes[i];
        split->percents[kept++] = split->percents[i];
    }
    split->count = blocks->range.least == blocks->range.most ? 0 : kept;
}

/* The default size is raised to an `interval` that does not divide it. */
static void settle_range(struct job_blocks *blocks, uint64_t interval)
{
    uint64_t size = blocks->size;

    if (!size)
        size = interval && DEFAULT_BLOCK % interval ? interval : DEFAULT_BLOCK;
    if (blocks->split.count > 0)
        settle_split(blocks);
    else if (!blocks->range.least)
        blocks->range = (struct job_range){size, size};
}

/* What all sizes of a direction are multiples of. */
static uint64_t unit_of(const struct job_blocks *blocks)
{
    uint64_t unit = blocks->range.least;

    for (size_t i = 0; i < blocks->split.count; i++)
        unit = gcd(unit, blocks->split.sizes[i]);
    return unit;
}

/* What the distances between the starts of blocks are multiples of, beside their sizes; 0 if there
 * are none. */
static uint64_t step_of(const struct job *job)
{
    uint64_t step = (uint64_t)llabs(job->skip);

    if (job->stride.skip)
        step = gcd(job->stride.size, job->stride.skip);
    if (job->rw & JOB_RANDOM)
        step = gcd(job->align[DIRECTION_READ], job->align[DIRECTION_WRITE]);
    return step;
}

static uint64_t bytes_or_zero(struct job_amount amount)
{
    return amount.percent ? 0 : amount.value;
}

static int choose_interval(struct job *job, uint64_t unit, struct problem *problem)
{
    bool has_size = job_option_given(job, "bs") || job_option_given(job, "bsrange") ||
                    job_option_given(job, "bssplit");

    if (!job->interval)
        job->interval = unit % STAMP_SECTOR ? unit : gcd(unit, DEFAULT_INTERVAL);
    if (job->interval < STAMP_MIN_INTERVAL && job_checks(job))
        return REFUSE(problem,
                      "blocks in multiples of %" PRIu64 " bytes leave no room for a stamp, which "
                      "needs %d: raise bs, or give verify=none",
                      job->interval, STAMP_MIN_INTERVAL);
    if (unit % job->interval && !job->verify_only && has_size)
        return REFUSE(problem,
                      "bs (%" PRIu64 ") must be a multiple of verify_interval (%" PRIu64 ")", unit,
                      job->interval);
    return 0;
}

/* Every block of a tracked job starts where an interval does. */
static int check_offsets(const struct job *job, struct problem *problem)
{
    const struct {
        const char *name;
        uint64_t bytes;
    } offsets[] = {
        {"offset", bytes_or_zero(job->offset)},
        {"offset_increment", bytes_or_zero(job->offset_increment)},
        {"zonesize", job->stride.size},
        {"zoneskip", job->stride.skip},
        {job->rw & JOB_RANDOM ? "blockalign" : "the skip in rw", step_of(job)},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(offsets) && job_is_tracked(job); i++) {
        if (offsets[i].bytes % job->interval)
            return REFUSE(problem,
                          "%s (%" PRIu64 ") must be a multiple of verify_interval (%" PRIu64 ")",
                          offsets[i].name, offsets[i].bytes, job->interval);
    }
    return 0;
}

/* Lowers a default interval so that it also divides the offsets, if whole sectors can. */
static uint64_t with_offsets(const struct job *job, uint64_t unit)
{
    uint64_t finer = gcd(unit, step_of(job));

    if (job->fio)
        finer = gcd(finer, gcd(bytes_or_zero(job->offset), bytes_or_zero(job->offset_increment)));
    return job_is_tracked(job) && !job->interval && finer % STAMP_SECTOR == 0 ? finer : unit;
}

int job_blocks_finalize(struct job *job, struct problem *problem)
{
    /* Such a job is finalized again once it has its interval from the state. */
    bool provisional = job->verify_only && job->has_state && !job->interval;
    uint64_t unit = 0;

    /* The direction that the workload does not use is for laying out or reading back. */
    if (!job_mixes(job)) {
        enum direction used = job->rw & JOB_WRITES ? DIRECTION_WRITE : DIRECTION_READ;
        job->blocks[!used] = job->blocks[used];
        job->align[!used] = job->align[used];
    }
    for (size_t i = 0; i < DIRECTIONS; i++) {
        settle_range(&job->blocks[i], job->fio ? 0 : job->interval);
        unit = gcd(unit, unit_of(&job->blocks[i]));
    }
    /* fio too lowers an interval that does not fit. One that a record brings later must stay. */
    if (job->fio && job->interval && unit % job->interval && !job->block_min)
        job->interval = 0;
    int error = choose_interval(job, with_offsets(job, unit), problem);
    if (error)
        return error;
    job->block_min = UINT64_MAX;
    job->block_max = 0;
    for (size_t i = 0; i < DIRECTIONS; i++) {
        struct job_range *range = &job->blocks[i].range;
        if (unit_of(&job->blocks[i]) % job->interval)
            job->blocks[i].split.count = 0;
        range->least = roundup(range->least, job->interval);
        if (job->blocks[i].split.count == 0)
            range->most = MAX(range->least, range->most - range->most % range->least);
        job->block_min = MIN(job->block_min, range->least);
        job->block_max = MAX(job->block_max, range->most);
    }
    return provisional ? 0 : check_offsets(job, problem);
}
