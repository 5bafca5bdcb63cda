/* What the result of a read, write, sync or close means for a worker: for its generation maps, its
 * state records and its bad ranges, and for whether it goes on.
 *
 * For the thread that has the worker. Arguments are borrowed for a call. */
#pragma once

#include "client/verify/run/worker.h"

/* Logs and counts a failure to do `what` to a file. */
void completion_fail(struct worker *worker, const char *what, const char *path, int error);
/* The same for a failure that ends the workload unless continue_on_error covers writes. */
void completion_fail_write(struct worker *worker, const char *what, const struct target *target,
                           int error);
/* The queue's callback. Its context is the worker. */
queue_done_fn completion_of_block;

/* Drains the queue, and syncs each file that has unsynced writes. Pending ranges become bad ranges,
 * unless the sync of their file fails. */
void completion_sync(struct worker *worker);
/* After each write of the workload has been submitted: syncs if the option fsync or fdatasync says
 * that it is time. */
void completion_count_write(struct worker *worker);
/* Closes the files that are open. Nothing may be in flight. */
void completion_close(struct worker *worker);
/* Brings the state records up to date and, with `save`, writes the state file if there is one. */
void completion_update_state(struct worker *worker, bool save);
