/* Counts and latencies of one kind of operation, such as a job's writes. Each type starts zeroed,
 * and belongs to one thread at a time. Times are in nanoseconds. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    STATS_STEP_BITS = 6, /* 64 bins for each doubling, so a percentile is within 1% */
    STATS_BINS = (64 - STATS_STEP_BITS) << STATS_STEP_BITS,
};

struct stats {
    uint64_t bytes, count;
    uint64_t short_count; /* transfers that moved a part, and were continued */
    uint64_t elapsed;     /* in passes that moved data this way */
    uint64_t fastest, slowest;
    double sum, sum_of_squares;
    uint64_t bins[STATS_BINS];
};

/* How a rate varied from one stretch of time to the next. */
struct rate_samples {
    uint64_t count;
    double least, most;
    double sum, sum_of_squares;
};

void stats_add(struct stats *stats, uint64_t bytes, uint64_t latency);
/* Adds all but `elapsed`, which depends on whether the two ran at the same time. */
void stats_merge(struct stats *into, const struct stats *from);
/* The latency that `share` percent of the operations did not exceed. There must be some. */
uint64_t stats_percentile(const struct stats *stats, double share);

/* The histogram's bin for a latency below 2^63, and the latency in the middle of a bin. */
size_t stats_bin_of(uint64_t latency);
uint64_t stats_middle_of(size_t bin);

void rate_samples_add(struct rate_samples *samples, double rate);
