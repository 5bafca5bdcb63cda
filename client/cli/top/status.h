/* The server's answer to Tstatus, and the forms in which ninepin top prints it.
 *
 * The JSON comes from the server, so a missing or mistyped field reads as zero or as empty. */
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

/* Adds the percentiles to `status`. */
void status_print_json(json_t *status);
