/* Runs workers side by side, a thread each. The calling thread, which must be the main one, takes
 * SIGINT and SIGTERM meanwhile and shows the progress on a terminal. The workers are borrowed until
 * all their threads have been joined. */
#pragma once

#include "client/verify/run/worker.h"

/* Lays out and then runs prepared workers. Returns 0, or a negative errno if one got no thread. */
int threads_run(struct worker *workers, size_t count);
