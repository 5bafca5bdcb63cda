/* A whole invocation: its jobs' clones, in the stages that stonewall makes, and what can only be
 * judged across them. For the main thread. */
#pragma once

#include "client/verify/run/worker.h"

struct run {
    struct worker_context context;
    struct worker *workers;
    size_t worker_count;
    size_t finished; /* the first so many workers have run */
    int status;      /* of what went wrong outside any worker */
};

/* Runs settled jobs. The context's server and rank are set and the rest is zeroed; `state_path` may
 * be NULL, and is borrowed until run_free. */
void run_jobs(struct run *run, const struct job *jobs, size_t count, const char *state_path);
void run_free(struct run *run);

/* Exit codes. */
int run_status(const struct run *run);
int run_worker_status(const struct worker *worker);
int run_worse_status(int one, int other);
