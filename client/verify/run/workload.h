/* The I/O of a prepared worker: which blocks it writes, syncs and reads back, and in which order.
 *
 * A pass writes each interval at most once, in one generation, and drains before the next pass
 * begins, so I/O in flight never overlaps. Both functions run on a thread that has the worker to
 * itself, and leave their results in the worker. */
#pragma once

#include "client/verify/run/worker.h"

/* Reserves space, and writes once whatever the job is going to read. All workers of a stage finish
 * this before any of them runs. */
void workload_lay_out(struct worker *worker);
/* Runs the passes and their checks, and ends with worker_finish. */
void workload_run(struct worker *worker);
