/* Runs workers side by side, a thread each, while the calling thread takes signals and shows the
 * progress on a terminal. */
#pragma once

#include "client/verify/run/worker.h"

/* Lays out and then runs prepared workers. Returns 0, or a negative errno if one got no thread. */
int threads_run(struct worker *workers, size_t count);
