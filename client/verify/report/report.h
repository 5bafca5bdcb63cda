/* The result of a run of the block workload, as JSON; ninepin-verify-report(7) lists the fields.
 *
 * For the main thread, once the workers have ended. The run is borrowed for the call. */
#pragma once

#include "client/verify/stage/run.h"

#include <jansson.h>

/* The array of jobs. A new reference, or NULL if out of memory. */
json_t *report_of_run(const struct run *run);
