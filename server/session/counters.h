/* What Tstatus reports of the requests that have ended. On the event loop of their shard. */
#pragma once

#include "common/base.h"

#include <stdbool.h>

enum {
    LATENCY_BUCKETS = 26, /* powers of two of microseconds; the last starts at 17 seconds */
};

struct counters {
    uint64_t requests, errors, bytes_read, bytes_written, latency_ns;
    uint64_t latency[LATENCY_BUCKETS];
};

static inline void counters_add_request(struct counters *counters, uint64_t latency, bool failed)
{
    uint64_t microseconds = latency / MICROSECOND;
    int bucket = microseconds ? 64 - __builtin_clzll(microseconds) : 0;

    counters->requests++;
    counters->errors += failed;
    counters->latency_ns += latency;
    counters->latency[MIN(bucket, LATENCY_BUCKETS - 1)]++;
}

static inline void counters_merge(struct counters *total, const struct counters *part)
{
    total->requests += part->requests;
    total->errors += part->errors;
    total->bytes_read += part->bytes_read;
    total->bytes_written += part->bytes_written;
    total->latency_ns += part->latency_ns;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        total->latency[i] += part->latency[i];
}
