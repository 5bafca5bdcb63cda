/* Runs workers side by side, each on a thread of a thread group, and works out their progress. For
 * the main thread. The workers are borrowed until all their threads have been joined. */
#pragma once

#include "client/verify/run/worker.h"

/* Lays out and then runs prepared workers. Returns 0, or a negative errno if one got no thread. */
int threads_run(struct worker *workers, size_t count);
