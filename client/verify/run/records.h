/* Keeps the run's state and its file in step with the stages, and carries over what earlier runs
 * recorded in that file.
 *
 * For the main thread. A function that returns an int returns an exit code, and logs a failure. */
#pragma once

#include "client/verify/run/target_cursor.h"

/* Reads the file of --state: to check against it or, if any job `writes`, to add to it. */
int records_open(struct worker_context *context, const char *path, bool writes);
/* For a target that has been opened if it exists: drops the kept records of its path if the file is
 * no longer the one that they describe, and takes over those that know it by another path. */
int records_confirm(struct worker *worker, const struct target *target);
/* Adds a record for each target that will be written. The state file is saved before the first
 * write, or after a crash an older one would be taken for this run's. */
int records_begin_stage(struct worker_context *context, struct target_cursor all);
/* Drops the records of removed files, and the kept ones that have been overwritten. */
int records_end_stage(struct worker_context *context, struct target_cursor all);
/* After a check against a state file: logs the records that no job has looked at. */
void records_mention_unused(const struct worker_context *context);
