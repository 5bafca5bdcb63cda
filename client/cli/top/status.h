/* Reads the JSON that the server sends in Rstatus; ninepin-protocol(7) lists its fields. The server
 * is not trusted, so a missing or mistyped field reads as zero or as empty.
 *
 * For the program's one thread. The JSON is borrowed, and so are the strings that come from it. */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum {
    STATUS_MAX_BUCKETS = 48,
};

struct status_counters {
    uint64_t requests, errors, bytes_read, bytes_written, latency_ns;
    uint64_t latency[STATUS_MAX_BUCKETS];
    size_t buckets;
};

uint64_t status_number(const json_t *object, const char *key);
const char *status_text(const json_t *object, const char *key);

/* What was counted between two samples of a COUNTERS object. `before` may be NULL. */
struct status_counters status_counters(const json_t *now, const json_t *before);
/* The upper bound of a bucket of the latency histogram, in nanoseconds. */
uint64_t status_bucket_limit(size_t bucket);
/* The bound of the bucket that holds a percentile, or 0 if nothing was counted. */
uint64_t status_percentile(const struct status_counters *counters, unsigned percent);

/* Adds the percentiles to `status`, and prints it to standard output. */
void status_print_json(json_t *status);
