/* A job's options, under fio's names, whether they come from a job file or the command line.
 *
 * A job is a plain value that borrows its strings. */
#pragma once

#include "client/verify/base/problem.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The furthest byte of a file that a job may reach. */
#define JOB_MAX_EXTENT (UINT64_C(1) << 60)

enum {
    JOB_MAX_BLOCK = 1 << 30,
    JOB_MAX_DEPTH = 32768,
};

enum direction {
    DIRECTION_READ,
    DIRECTION_WRITE,
    DIRECTIONS,
};

enum job_engine {
    JOB_PSYNC,
    JOB_LIBAIO,
    JOB_IO_URING,
    JOB_NULL,
};

/* The bits of job.rw. */
enum {
    JOB_READS = 1,
    JOB_WRITES = 2,
    JOB_RANDOM = 4,
};

/* The bits of job.tolerated. */
enum {
    JOB_READ_ERRORS = 1 << DIRECTION_READ,
    JOB_WRITE_ERRORS = 1 << DIRECTION_WRITE,
    JOB_BAD_DATA = 4,
};

/* Bytes, or a share of the file's size. */
struct job_amount {
    uint64_t value;
    bool percent;
};

struct job {
    const char *name;
    const char *directory;
    const char *filename; /* a list, in fio's syntax */
    const char *operand;  /* one name, taken as it is; wins over filename */
    const char *pattern;  /* NULL for the default */
    struct job_amount size, offset;
    uint64_t block_min, block_max, interval;
    uint64_t depth, depth_low;
    uint64_t clones, files, loops;
    uint64_t read_percent, seed;
    uint64_t runtime;          /* in nanoseconds; 0 for no limit */
    uint64_t rate[DIRECTIONS]; /* in bytes a second; 0 for no limit */
    uint64_t fsync, backlog;   /* in writes; 0 for never */
    unsigned rw, engine, verify, tolerated, fallocate;
    bool time_based, direct, end_fsync, stonewall;
    bool do_verify, verify_only, dump, refill;
    uint64_t given; /* private */
};

struct job job_defaults(void);
/* Fills in the defaults that depend on other options, and checks that all fit together. */
int job_finalize(struct job *job, struct problem *problem);

/* joboption.c: letter case is ignored, and - is _. `value` is NULL for an option without one.
 * Returns 0 or -EINVAL. */
int job_set(struct job *job, const char *name, const char *value, struct problem *problem);
/* Whether an option was set. */
bool job_has(const struct job *job, const char *name);
/* Whether an option is one of fio's that has no effect here. */
bool job_ignores(const char *name);
/* Every name that job_set takes, by index; NULL past the last. */
const char *job_option_name(size_t index, bool *needs_value);
const char *job_rw_name(const struct job *job);

static inline bool job_writes(const struct job *job)
{
    return (job->rw & JOB_WRITES) && !job->verify_only;
}

/* Whether each pass is read back. */
static inline bool job_reads_back(const struct job *job)
{
    return job_writes(job) && job->verify && job->do_verify;
}

/* Whether what the job reads is checked. */
static inline bool job_checks(const struct job *job)
{
    return job->verify_only || (job->verify && (job->do_verify || job->backlog));
}
