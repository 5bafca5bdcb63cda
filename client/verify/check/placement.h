/* Which files a clone of a job works on, and which range of each.
 *
 * For the thread that has the target. Arguments are borrowed for a call. */
#pragma once

#include "client/verify/check/target.h"

/* How many files each clone of the job has. */
size_t target_count(const struct job *job);
/* Returns 0 or -ENOMEM. */
int target_name(struct target *target, const struct job *job, unsigned clone, size_t index,
                const struct rank *rank);
/* Sets the range from the job's options, the records and the open file's size. Returns 0, or
 * -EINVAL with a problem. */
int target_place(struct target *target, const struct job *job, unsigned clone,
                 struct problem *problem);
/* The record for the place where the job starts in the open file; NULL if it has no records. */
const struct state_record *target_first_record(const struct target *target, const struct job *job);
