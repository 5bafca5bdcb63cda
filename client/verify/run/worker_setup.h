/* Gets a worker ready to run, and takes it down again: its targets, engine, pattern and buffers.
 *
 * For whichever thread has the worker: the main thread, except that a workload ends by calling
 * worker_finish. */
#pragma once

#include "client/verify/run/worker.h"

/* Opens the files that exist. The worker's context, job, section, clone and stage are set, and the
 * rest is zeroed. Returns an exit code, and logs a failure. Call worker_free either way. */
int worker_open(struct worker *worker);
/* Then, once `job_found_data` is set: creates the others, and does the rest. Returns likewise. */
int worker_prepare(struct worker *worker);
/* After the workload: saves the state, closes the files, looks for bad memory, removes the files if
 * the job says so, and calls worker_release. */
void worker_finish(struct worker *worker);
/* Closes the files and frees everything but the results. May be repeated. */
void worker_release(struct worker *worker);
/* Frees the results too, but not the struct itself. */
void worker_free(struct worker *worker);
