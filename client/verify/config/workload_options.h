/* The options of the files and coherence workloads: their defaults, and the refusal of all those
 * that are about blocks.
 *
 * For the main thread. The job is borrowed for the call. */
#pragma once

#include "client/verify/config/job.h"

/* For a job of any workload. Returns 0, or -EINVAL and a problem. */
int workload_options_finalize(struct job *job, struct problem *problem);
