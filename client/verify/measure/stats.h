/* Counts and latencies of one direction of a job, and their form in JSON, which is fio's. Starts
 * zeroed; belongs to one thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    STATS_STEP_BITS = 6, /* 64 bins for each doubling, so a percentile is within 1% */
    STATS_BINS = (64 - STATS_STEP_BITS) << STATS_STEP_BITS,
};

/* Times are in nanoseconds. */
struct stats {
    uint64_t bytes, count;
    uint64_t elapsed; /* in passes that moved data this way */
    uint64_t fastest, slowest;
    double sum, sum_of_squares;
    uint64_t bins[STATS_BINS];
};

void stats_add(struct stats *stats, uint64_t bytes, uint64_t latency);

/* A new reference, or NULL if out of memory. */
json_t *stats_to_json(const struct stats *stats);
/* Adds what stats_to_json made of a job that ran at the same time. Returns whether it is that. */
bool stats_merge_json(struct stats *stats, json_t *json);
