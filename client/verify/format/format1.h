/* Data format 1: plain stamps and tags, laid over a pattern that is the same in every interval.
 *
 * Pure functions, for any thread. Each implements its namesake in contents.h. */
#pragma once

#include "client/verify/format/stamp.h"

enum {
    FORMAT1_TAG_SIZE = 24,
};

/* As contents_fill, but writes only the stamps and tags. */
void format1_stamp(const struct stamp *first, size_t at, uint8_t *data, size_t length);
bool format1_decode_stamp(struct stamp *stamp, const uint8_t *sector);
bool format1_decode_tag(struct stamp_tag *tag, const uint8_t *sector);
uint64_t format1_peek_generation(const uint8_t *interval);
