/* A whole invocation. It makes a worker for each clone of each job, runs them in the stages that
 * stonewall separates, and makes the checks that need to see several workers.
 *
 * For the main thread. A run owns its workers, which copy the jobs and borrow their strings. */
#pragma once

#include "client/verify/run/worker.h"

struct run {
    struct worker_context context;
    struct worker *workers;
    size_t worker_count;
    size_t finished; /* the first so many workers have run */
    int status;      /* the exit code for what went wrong outside any worker */
};

/* Runs finalized jobs. The context's server and rank are set and the rest is zeroed. `state_path`
 * may be NULL, and is borrowed until run_free. */
void run_jobs(struct run *run, const struct job *jobs, size_t count, const char *state_path);
void run_free(struct run *run);

/* The exit code of the whole run, that of one worker, and the more severe of two. */
int run_status(const struct run *run);
int run_worker_status(const struct worker *worker);
int run_worse_status(int one, int other);
