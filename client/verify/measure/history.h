/* Counts and latencies against time, in constant memory: a fixed number of slots, whose width
 * doubles whenever time runs past the last. Times are nanoseconds from an origin that all the
 * histories of a run share, so that they can be added up.
 *
 * A history starts zeroed, and belongs to one thread at a time. */
#pragma once

#include "client/verify/measure/stats.h"

enum {
    HISTORY_SLOTS = 200,
    HISTORY_BIN_SHIFT = 3, /* 8 bins of a struct stats make one here, so that is within 7% */
    HISTORY_BINS = 304,    /* up to 18 minutes */
};

struct history_slot {
    uint64_t bytes, count;
    uint64_t fastest, slowest;
    uint64_t bins[HISTORY_BINS];
};

struct history {
    unsigned doublings;
    uint64_t count;
    uint64_t first, last; /* when the first operation began, and when the last ended */
    struct history_slot slots[HISTORY_SLOTS];
};

/* Adds an operation that ended at `time`. */
void history_add(struct history *history, uint64_t time, uint64_t bytes, uint64_t latency);
/* Widens the slots until `time` has one. */
void history_extend(struct history *history, uint64_t time);
void history_merge(struct history *into, const struct history *from);

uint64_t history_slot_width(const struct history *history);
/* The latency that `share` percent of a slot's operations did not exceed. There must be some. */
uint64_t history_percentile(const struct history_slot *slot, double share);
