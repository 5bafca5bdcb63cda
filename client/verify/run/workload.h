/* The I/O of a prepared worker: which blocks it writes, syncs and reads back, and in which order.
 *
 * Each pass of a tracked job writes one generation, and drains before the next pass begins. If it
 * writes an interval twice, that gets the same bytes again. Both functions run on a thread that has
 * the worker to itself, and leave their results in the worker. */
#pragma once

#include "client/verify/run/worker.h"

/* Reserves space, and writes once whatever the job is going to read. All workers of a stage finish
 * this before any of them runs. */
void workload_lay_out(struct worker *worker);
/* Runs the passes and their checks, and ends with worker_finish. */
void workload_run(struct worker *worker);
