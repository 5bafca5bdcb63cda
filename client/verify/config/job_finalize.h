/* The last step in making a job, once all its options are set. Any thread; nothing is kept. */
#pragma once

#include "client/verify/config/job.h"

/* Fills in the defaults that depend on other options, and checks that all options fit together.
 * Returns 0, or -EINVAL and a problem. May be repeated after a change. */
int job_finalize(struct job *job, struct problem *problem);
