/* Works out a job's block sizes and its interval, from the options that were given. Any thread. */
#pragma once

#include "client/verify/config/job.h"

/* Sets the range of each direction, block_min, block_max and the interval. It may be called again,
 * with another interval. Returns 0, or -EINVAL and a problem. */
int job_blocks_finalize(struct job *job, struct problem *problem);
