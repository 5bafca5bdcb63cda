/* When a worker's next block may go: it waits for its flow, for the queue with its depth and rate,
 * and for thinktime. It also holds the job to rate_min and rate_iops_min.
 *
 * A pace starts zeroed, and belongs to its worker's thread. */
#pragma once

#include "client/verify/run/worker.h"

struct pace {
    uint64_t blocks_since_thought;
    uint64_t thinking_until;

    /* Of the current rate_cycle. */
    uint64_t cycle_began;
    uint64_t bytes[DIRECTIONS], blocks[DIRECTIONS];
};

/* Whether a block may go now. It waits only briefly, so that the caller can look in between whether
 * the workload has ended. */
bool pace_await(const struct pace *pace, struct worker *worker, enum direction direction);
/* The direction that a mixed job should leave out for now, or DIRECTIONS. */
enum direction pace_held_direction(const struct worker *worker);
/* Call after each block. `busy` is the time that the workload has spent in passes so far.
 * A rate that is too low is an error of the worker's, and ends its workload. */
void pace_count(struct pace *pace, struct worker *worker, const struct queue_block *block,
                uint64_t busy);
