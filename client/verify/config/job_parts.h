/* The types of the job options that choose a job's blocks and their timing. See job.h. */
#pragma once

#include "client/verify/engine/direction.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    JOB_MAX_SHARES = 64,
};

/* Bytes, or a share of the file's size. */
struct job_amount {
    uint64_t value;
    bool percent;
};

struct job_range {
    uint64_t least, most;
};

/* Sizes, each with its share of the I/O. The shares add up to 100 at most. */
struct job_split {
    size_t count;
    uint64_t sizes[JOB_MAX_SHARES], percents[JOB_MAX_SHARES];
};

/* The block sizes of one direction. Once finalized, `range` is always set: to the least and the
 * most of the split if there is one, and else to a range of multiples of its least. */
struct job_blocks {
    uint64_t size;          /* bs, or 0 */
    struct job_range range; /* bsrange, or zeros */
    struct job_split split; /* bssplit */
};

enum job_distribution_kind {
    JOB_UNIFORM,
    JOB_ZIPF,
    JOB_PARETO,
    JOB_NORMAL,
    JOB_ZONED,          /* the zones' sizes are percentages of the range */
    JOB_ZONED_ABSOLUTE, /* they are bytes */
};

struct job_distribution {
    unsigned kind;
    double parameter;
    struct job_split zones;
};

/* zonemode=strided: a sequential job moves `size` bytes, leaves out `skip`, and so on. */
struct job_stride {
    unsigned enabled;
    uint64_t size, skip;
};

enum job_generator {
    JOB_MAY_REPEAT,
    JOB_NEVER_REPEATS, /* even with norandommap, as a linear feedback shift register does not */
};

enum job_file_order {
    JOB_FILES_IN_TURN,
    JOB_FILES_ONE_BY_ONE,
    JOB_FILES_AT_RANDOM,
};

/* For posix_fadvise(2). */
enum job_advice {
    JOB_ADVISE_NOTHING,
    JOB_ADVISE_BY_RW,
    JOB_ADVISE_RANDOM,
    JOB_ADVISE_SEQUENTIAL,
};

enum job_process {
    JOB_EVENLY,
    JOB_POISSON,
};

enum job_submission {
    JOB_INLINE,
    JOB_OFFLOAD, /* keep to the rate even while earlier I/O is late */
};

/* Times are in nanoseconds, and 0 is none or no limit. */
struct job_pace {
    uint64_t ramp;
    uint64_t iops[DIRECTIONS]; /* finalizing turns it into job.rate */
    uint64_t least_rate[DIRECTIONS], least_iops[DIRECTIONS];
    uint64_t cycle_ms; /* over which those two are measured */
    uint64_t think, think_blocks;
    unsigned process, submission;
};

enum job_exit_scope {
    JOB_EXIT_GROUP,
    JOB_EXIT_STAGE,
    JOB_EXIT_ALL,
};

/* How a job starts, runs and ends beside the others of its stage. Times are in nanoseconds. */
struct job_peers {
    uint64_t delay;
    const char *wait_for; /* the name of an earlier job, or NULL */
    bool exit_all, exit_all_on_error;
    unsigned exit_scope;
    uint64_t flow; /* its weight among the jobs with the same flow_id, or 0 */
    uint64_t flow_id, flow_sleep;
};

static inline uint64_t job_bytes_of(struct job_amount amount, uint64_t whole)
{
    return amount.percent ? whole / 100 * amount.value + whole % 100 * amount.value / 100
                          : amount.value;
}
