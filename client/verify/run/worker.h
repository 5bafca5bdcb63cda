/* One clone of a job: its files, its engine and its passes over them.
 *
 * A pass writes each interval at most once, in one generation, and ends before the next begins, so
 * I/O in flight never overlaps. A worker belongs to one thread at a time, but any thread may read
 * its atomic fields. */
#pragma once

#include "client/verify/check/verifier.h"
#include "client/verify/run/queue.h"
#include "common/log.h"

/* What all workers share. */
struct worker_context {
    const struct engine_server *server; /* NULL for local files */
    struct rank rank;
    struct state state;
    const char *state_path;  /* to save to, or NULL */
    const char *loaded_from; /* the state file that was read, or NULL */
    bool keeps_records;
    bool checked_any; /* by a job that has ended */
    uint64_t run;
    atomic_int interrupted; /* the signal */
};

struct worker {
    struct worker_context *context;
    struct job job;
    size_t section; /* which job it is a clone of */
    unsigned clone, stage;

    struct target *targets;
    size_t target_count;
    struct pattern pattern;
    struct pool pool;
    struct queue queue;
    struct verifier verifier;
    const char *engine_name; /* NULL until it is ready to run */
    unsigned depth;

    uint64_t pass, generation;
    uint64_t deadline;
    uint64_t next_save;
    uint64_t writes_since_sync;
    bool failures_unrecorded;
    bool recorded_unsynced;  /* the records hold writes that no sync has settled */
    bool has_pending_ranges; /* a target has suspicions */
    bool identifying;        /* reads are only to learn the run */
    bool workload_ended;     /* the workload is over, though a check may follow */
    bool reading_ended;      /* so is all reading */
    bool storage_lost;       /* the storage has gone */

    struct stats stats[DIRECTIONS];
    uint64_t syncs, laid_out_bytes;
    uint64_t error_count;
    int first_error; /* a positive errno */
    bool bad_memory;
    bool mismatched; /* the pattern or the interval is not the file's */
    struct log_limit log_limit;

    double planned_bytes;
    _Atomic uint64_t moved_bytes;
};

static inline bool worker_has_bad_ranges(const struct worker *worker)
{
    for (size_t i = 0; i < worker->target_count; i++) {
        if (bad_ranges_any(&worker->targets[i].bad_ranges))
            return true;
    }
    return false;
}
