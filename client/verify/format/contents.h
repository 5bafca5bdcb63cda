/* The bytes that a part of a file should hold, and what the bytes that it does hold say about
 * themselves, in either data format.
 *
 * Pure functions, for any thread. */
#pragma once

#include "client/verify/format/pattern.h"
#include "client/verify/format/stamp.h"

/* Writes the `length` bytes that belong at first->offset, which is the start of a sector and lies
 * `at` bytes into its interval. */
void contents_fill(const struct pattern *pattern, const struct stamp *first, size_t at,
                   uint8_t *data, size_t length);
/* The same for data that an earlier call has filled from the same pattern, `at` and format. That
 * saves copying the pattern in format 1. */
void contents_refresh(const struct pattern *pattern, const struct stamp *first, size_t at,
                      uint8_t *data, size_t length);

/* Each returns whether the sector starts with an undamaged stamp or tag. It looks at no more than
 * STAMP_SIZE bytes. */
bool contents_decode_stamp(struct stamp *stamp, const uint8_t *sector);
bool contents_decode_tag(struct stamp_tag *tag, const uint8_t *sector);
/* The generation that an interval claims, without a look at its checksum. */
uint64_t contents_peek_generation(enum stamp_format format, const uint8_t *interval);
/* The size of the stamp or tag in the sector that starts `at` bytes into an interval. */
size_t contents_header_size(enum stamp_format format, size_t at);
