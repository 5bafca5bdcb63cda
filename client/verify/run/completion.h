/* What the end of a read, a write, a sync or a close means for a worker: for its ledgers, its
 * records and its findings, and for whether it goes on. For the worker's thread. */
#pragma once

#include "client/verify/run/worker.h"

/* Logs and counts a failure to do `what` to a file. */
void completion_fail(struct worker *worker, const char *what, const char *path, int error);
/* The context is the worker. */
queue_done_fn completion_of_block;

/* Drains the queue, and syncs each file that has unsynced writes. Suspicions become findings,
 * unless their file's sync fails. */
void completion_sync(struct worker *worker);
/* Closes the files that are open. Nothing may be in flight. */
void completion_close(struct worker *worker);
/* Brings the records up to date, and perhaps their file. Nothing may be in flight. */
void completion_update_state(struct worker *worker, bool save);
