/* The reads that a worker makes only to check data, as opposed to those of its workload.
 *
 * For the thread that has the worker. Arguments are borrowed for a call. */
#pragma once

#include "client/verify/run/worker.h"

/* Makes the next reads come from the storage. */
void readback_drop_caches(struct worker *worker);
/* Samples the stamps of each TARGET_STAMPS to learn which run wrote it. Damage would be found
 * without this, but near the start of the file it could be classified wrongly, by comparison with
 * the wrong run. */
void readback_identify(struct worker *worker);
/* Reads, in order, all that can be checked. */
void readback_all(struct worker *worker);

/* To read chosen blocks back, call readback_block between the other two. */
void readback_begin(struct worker *worker);
void readback_block(struct worker *worker, const struct queue_block *block);
void readback_end(struct worker *worker);
