/* Makes a file as long as a job needs it, as fio does for a job that reads
 * and for overwrite=1. It only appends, and what it appends is random bytes without stamps.
 *
 * For the main thread. It takes one worker after another, so those that share a file fill it
 * once. */
#pragma once

#include "client/verify/run/worker.h"

/* Call when the target has been opened, if its file exists. Returns EXIT_SUCCESS, or an exit code
 * after logging why. A new file that the job may not make, or has no size for, is refused here. */
int prefill_target(struct worker *worker, struct target *target);
