/* The state of one clone of a job. worker_setup.c fills it in, workload.c runs its passes,
 * completion.c takes the results, and report/ reads what is left.
 *
 * A worker belongs to one thread at a time, but any thread may read its atomic fields. It borrows
 * its context, and owns everything else. */
#pragma once

#include "client/verify/check/verifier.h"
#include "client/verify/run/queue.h"
#include "common/log.h"

/* What all workers share. While workers run, only `state` and the atomic fields change. */
struct worker_context {
    const struct engine_server *server; /* NULL for local files */
    struct rank rank;
    struct timeline_set *timelines;
    struct state state;
    const char *state_path;  /* to save to, or NULL */
    const char *loaded_from; /* the state file that was read, or NULL */
    bool keeps_records;      /* for a state file or a later stage */
    bool checked_any;        /* by a job that has ended */
    uint64_t run;            /* for the stamps of this stage */
    atomic_int interrupted;  /* the number of the signal, or 0 */
    atomic_bool last_stage;  /* a job has ended with exit_what=all */
};

enum worker_phase {
    WORKER_RUNNING,
    WORKER_WAITING, /* for startdelay or wait_for */
    WORKER_FINISHED,
};

struct worker {
    struct worker_context *context;
    struct job job;
    size_t section; /* which job it is a clone of */
    unsigned clone;
    unsigned stage; /* each stonewall starts a new one */
    unsigned group; /* for reporting; so does each new_group */

    struct target *targets;
    size_t target_count;
    bool job_found_data;      /* some file of this clone or another existed, and was not empty */
    struct pattern *patterns; /* a list: the job's own, then those of records */
    struct pool pool;
    struct queue queue;
    struct verifier verifier;
    const char *engine_name; /* NULL until it is ready to run */
    unsigned depth;

    uint64_t pass, generation;
    uint64_t deadline;  /* by clock_now(): when the runtime is up */
    uint64_t next_save; /* the state file is not saved after a sync before this time */
    uint64_t read_back_began;
    uint64_t writes_since_fsync, writes_since_fdatasync;
    bool failures_unrecorded; /* a write or sync has failed since the last save */
    bool recorded_unsynced;   /* the records hold writes whose sync is still to come */
    bool has_pending_ranges;  /* some target has pending_ranges */
    bool identifying;         /* reads only sample the stamps, for verifier_identify */
    bool workload_ended;      /* no more passes, though a check may follow */
    bool reading_ended;       /* no check either */
    bool storage_lost;        /* an I/O gave ENOTCONN */

    struct stats stats[DIRECTIONS];
    struct stats sync_stats;      /* of the syncs that fsync and fdatasync ask for */
    struct stats read_back_stats; /* of a mixed job, where reading back is no part of `stats` */
    uint64_t syncs, laid_out_bytes;
    uint64_t error_count;
    int first_error; /* a positive errno */
    bool bad_memory;
    bool mismatched; /* the pattern or the interval is not the file's */
    struct log_limit log_limit;

    /* For peers.h. */
    struct worker *peers; /* all of its stage, itself among them */
    size_t peer_count;
    _Atomic enum worker_phase phase;
    _Atomic uint64_t flow_blocks;
    atomic_bool dismissed; /* by another job's exitall */

    /* For the progress line. */
    double planned_bytes;
    _Atomic uint64_t moved_bytes;
};

static inline bool worker_may_read(const struct worker *worker)
{
    return !worker->reading_ended && !worker->context->interrupted;
}

static inline bool worker_may_work(const struct worker *worker)
{
    return !worker->workload_ended && !worker->dismissed && worker_may_read(worker) &&
           worker->queue.now < worker->deadline;
}

static inline bool worker_has_bad_ranges(const struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count; i++) {
        if (bad_ranges_any(&worker->targets[i].bad_ranges))
            return true;
    }
    return false;
}
