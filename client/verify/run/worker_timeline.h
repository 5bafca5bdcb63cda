/* Gives a worker the timeline that its queue reports to, with the job's logs. */
#pragma once

#include "client/verify/run/worker.h"

/* For the main thread, before the worker runs. `number` is the worker's in the whole run, from 1.
 * Returns EXIT_SUCCESS, or logs why not. */
int worker_timeline_open(struct worker *worker, size_t number);
/* For the worker's thread, after its workload. An incomplete log counts as an I/O error. */
void worker_timeline_close(struct worker *worker);
