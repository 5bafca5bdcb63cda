/* A job's options, with fio's meanings, whether they come from a job file or the command line.
 * job_option.h sets them by name, and job_finalize.h completes them.
 *
 * A job is a plain value that borrows its strings. Each worker has its own copy. */
#pragma once

#include "client/verify/base/problem.h"
#include "client/verify/config/job_parts.h"
#include "client/verify/engine/direction.h"
#include "client/verify/format/stamp.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    JOB_MAX_BLOCK = STAMP_MAX_INTERVAL,
    JOB_MAX_DEPTH = 32768,
    JOB_MAX_CLONES = 1024,
    JOB_MAX_SMALL_FILE = 64 << 20, /* in the files workload */
    JOB_MAX_OPTIONS = 160,
};

enum job_engine {
    JOB_PSYNC,
    JOB_LIBAIO,
    JOB_IO_URING,
    JOB_NULL,
    JOB_SYNC,
    JOB_PVSYNC,
    JOB_PVSYNC2,
    JOB_POSIXAIO,
};

enum job_verify {
    JOB_VERIFY_NONE,
    JOB_VERIFY_FULL,
    JOB_VERIFY_NULL, /* read back, but compare nothing */
};

enum job_fallocate {
    JOB_FALLOCATE_NONE,
    JOB_FALLOCATE_NATIVE,
    JOB_FALLOCATE_KEEP,
    JOB_FALLOCATE_POSIX,
    JOB_FALLOCATE_TRUNCATE,
};

enum job_workload {
    JOB_BLOCKS,
    JOB_FILES,
    JOB_COHERENCE,
};

/* The flag with which files are opened. */
enum job_sync {
    JOB_SYNC_NONE,
    JOB_SYNC_ALL,  /* O_SYNC */
    JOB_SYNC_DATA, /* O_DSYNC */
};

/* The bits of job.rw. */
enum {
    JOB_READS = 1,
    JOB_WRITES = 2,
    JOB_RANDOM = 4,
};

/* The bits of job.tolerated, which is continue_on_error. */
enum {
    JOB_READ_ERRORS = 1 << DIRECTION_READ,
    JOB_WRITE_ERRORS = 1 << DIRECTION_WRITE,
    JOB_BAD_DATA = 4,
};

/* fio's logs over time. */
struct job_logs {
    /* How each file's name starts: NULL for no such log, and "" for the job's name. */
    const char *bandwidth, *iops, *latency, *histogram;
    uint64_t histogram_ms, coarseness; /* log_hist_msec and log_hist_coarseness */
    uint64_t window_ms;                /* log_avg_msec; 0 for a line for each I/O */
    bool maximum;                      /* log_max_value */
    bool offsets;                      /* log_offset */
    bool unix_epoch;
    bool per_job;
};

struct job {
    bool fio;                   /* --fio: fio's defaults and meanings hold where ours differ */
    bool has_server, has_state; /* --server or --state was given */
    const char *name;
    const char *section; /* of the job file that it is from, or NULL */
    const char *directory;
    const char *filename; /* a list, in fio's syntax */
    const char *operand;  /* one name, taken as it is; wins over filename */
    const char *pattern;  /* NULL for the default */
    struct job_amount size, offset;
    struct job_blocks blocks[DIRECTIONS];
    uint64_t block_min, block_max; /* of both directions */
    uint64_t interval;
    uint64_t depth, depth_low;
    uint64_t clones, files, loops; /* numjobs, nrfiles, loops */
    uint64_t read_percent, seed;
    uint64_t runtime;          /* in nanoseconds; 0 for no limit */
    uint64_t rate[DIRECTIONS]; /* in bytes a second; 0 for no limit */
    uint64_t fsync, backlog;   /* in writes; 0 for never */
    unsigned rw, engine, verify, tolerated, fallocate;
    bool time_based, direct, end_fsync, stonewall;
    bool do_verify, verify_only, dump, refill;

    unsigned sync;                                                 /* enum job_sync */
    uint64_t fdatasync;                                            /* in writes; 0 for never */
    uint64_t batch_submit, batch_complete_min, batch_complete_max; /* iodepth_batch_* */
    bool invalidate, readonly, unlink, refill_buffers, verify_fatal, state_sync, fsync_on_close;

    struct job_range file_size;
    const char *filename_format;
    struct job_amount offset_increment;
    unsigned advice; /* enum job_advice */
    bool overwrite, create_only, may_create, fills_device;

    int64_t skip;               /* bytes from the end of one sequential block to the next */
    uint64_t align[DIRECTIONS]; /* of random offsets; 0 for the smallest block size */
    struct job_amount io_size;  /* for each loop, or 0 */
    uint64_t io_count;          /* number_ios for each loop, or 0 */
    struct job_stride stride;
    struct job_distribution distribution;
    unsigned generator;  /* enum job_generator */
    unsigned file_order; /* enum job_file_order */
    bool repeatable, no_random_map, serialize_overlap;
    const char *iolog;

    struct job_pace pace;
    struct job_peers peers;

    unsigned workload; /* enum job_workload */
    const char *peer;
    struct job_logs logs;
    const char *percentiles; /* percentile_list, or NULL */
    uint64_t files_per_directory;
    bool group_reporting, new_group;
    unsigned unified_reporting; /* whether to report reads and writes as one too */

    bool given[JOB_MAX_OPTIONS]; /* private to job_option.c: which options were set */
};

struct job job_defaults(void);
struct job job_fio_defaults(void);

/* These are about a finalized job. */

/* Whether each offset is drawn by itself, so that a pass repeats some blocks and misses others. */
bool job_draws_offsets(const struct job *job);
/* Whether reads and writes each go their own way through the range. */
bool job_parts_directions(const struct job *job);
/* Whether a pass visits each byte of the range exactly once. */
bool job_tiles(const struct job *job);
/* The bytes to move in each loop, where an option limits them, and else 0. `length` is that of all
 * the ranges of a clone. */
uint64_t job_byte_limit(const struct job *job, uint64_t length);
/* Whether, left to finish, it may still leave some of its range unwritten. */
bool job_leaves_gaps(const struct job *job);

static inline bool job_writes(const struct job *job)
{
    return (job->rw & JOB_WRITES) && !job->verify_only;
}

bool job_any_writes(const struct job jobs[], size_t count);

static inline bool job_mixes(const struct job *job)
{
    return (job->rw & JOB_READS) && (job->rw & JOB_WRITES);
}

/* Whether it is noted which generation each interval holds. Without that, blocks may start
 * anywhere, and jobs may write the same bytes. */
static inline bool job_is_tracked(const struct job *job)
{
    return !job->fio || job->verify || job->has_state;
}

/* Whether each pass is read back. */
static inline bool job_reads_back(const struct job *job)
{
    return job_writes(job) && job->verify && job->do_verify;
}

/* Whether that is done all at once at its end. fio does not read again what a backlog has read. */
static inline bool job_checks_whole_passes(const struct job *job)
{
    return job_reads_back(job) && !(job->fio && job->backlog);
}

/* Whether what the job reads is checked. */
static inline bool job_checks(const struct job *job)
{
    return job->verify_only || (job->verify == JOB_VERIFY_FULL && (job->do_verify || job->backlog));
}
