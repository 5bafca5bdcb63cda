/* --plot: throughput, operations a second and percentiles of latency against time, as SVG. Series
 * of one name are summed over all jobs, and errors are marked where they happened.
 *
 * For the main thread, once the jobs have ended. Arguments are borrowed. */
#pragma once

#include "client/verify/measure/timeline.h"

#include <stdio.h>

/* The set keeps histories. `result` is a few words on how the run ended. Returns 0 or -ENOMEM; a
 * failed write shows in the stream. */
int plot_write(FILE *output, const struct timeline_set *set, const char *result);
