/* What the data between the stamps and tags is made from: --verify_pattern or, without that option,
 * random bytes. A pattern owns its bytes, borrows its text and belongs to one worker. It is
 * read-only once made. */
#pragma once

#include "client/verify/base/problem.h"
#include "client/verify/format/stamp.h"

struct pattern {
    const char *text; /* NULL for the default */
    uint32_t interval;
    uint8_t *bytes; /* one interval of format 1 */
    uint32_t id;    /* the CRC32C of `bytes`, so that two spellings of one pattern agree */
    uint8_t *table; /* of format 2; only in the default */
    uint32_t table_crc;
    struct pattern *next;
};

/* Whether `text` is a value for verify_pattern: 0 or -EINVAL. */
int pattern_check(const char *text, struct problem *problem);

/* Finds a pattern in a list, or adds it. `text` has passed pattern_check, or is NULL. Returns NULL
 * if out of memory. */
const struct pattern *pattern_get(struct pattern **list, const char *text, uint32_t interval);
void pattern_free_all(struct pattern **list);
/* Whether the bytes of each still have their CRC. If not, memory has been corrupted. */
bool pattern_all_intact(const struct pattern *list);

/* The format in which the pattern is written. The default can still be checked in format 1. */
static inline enum stamp_format pattern_format(const struct pattern *pattern)
{
    return pattern->text ? STAMP_FORMAT_1 : STAMP_FORMAT_2;
}

/* Whether data with this stamp was made from the pattern. */
bool pattern_matches(const struct pattern *pattern, const struct stamp *stamp);
