/* Reads and writes the file of --state: lines of words, closed by a checksum, and then a journal.
 * ninepin-verify-formats(7) specifies it. It is not JSON, since paths are any bytes and a random
 * job can leave millions of ranges.
 *
 * statefile_save and statefile_append take the state's lock, so any job's thread may call them. The
 * rest is for the main thread. Arguments are borrowed. Each function returns 0 or a negative errno;
 * for a file that is not a sound state file, that is -EINVAL and `problem` says why. */
#pragma once

#include "client/verify/format/state.h"

/* These add the records to `state`. */
int statefile_parse(struct state *state, const char *bytes, size_t length, struct problem *problem);
int statefile_load(struct state *state, const char *path, struct problem *problem);
/* Succeeds if statefile_save would destroy nothing but an older state file. */
int statefile_may_replace(const char *path, struct problem *problem);
/* Replaces the file atomically and durably. */
int statefile_save(struct state *state, const char *path);
/* After statefile_save: marks what the map has in some spans of a record as durable, in the state
 * and in the file, to which it adds one line. Returns when that is durable itself. */
int statefile_append(struct state *state, const char *path, struct state_record *record,
                     const struct generation_map *map, const struct interval_span spans[],
                     size_t count);
