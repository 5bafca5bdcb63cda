/* The bytes that every interval holds wherever it has no stamp or tag: --verify_pattern. A pattern
 * owns its bytes and belongs to one worker. It is read-only once made. */
#pragma once

#include "client/verify/base/problem.h"

#include <stdbool.h>
#include <stdint.h>

struct pattern {
    uint8_t *bytes; /* one interval */
    uint32_t interval;
    uint32_t id; /* the CRC32C of `bytes`, so that two spellings of one pattern agree */
};

/* Whether `text` is a value for verify_pattern: 0 or -EINVAL. */
int pattern_check(const char *text, struct problem *problem);

/* `text` has passed pattern_check, or is NULL for the default. Returns 0 or -ENOMEM. */
int pattern_make(struct pattern *pattern, const char *text, uint32_t interval);
void pattern_free(struct pattern *pattern);

/* Whether the bytes still have their CRC. If not, memory has been corrupted. */
bool pattern_is_intact(const struct pattern *pattern);
