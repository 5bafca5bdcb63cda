/* Data format 2, in which no two sectors have anything in common.
 *
 * Each sector has a seal: a 64-bit hash of its run, file, offset and generation. The seal chooses a
 * place in a table of random words, and is exclusive-ored into each word that is copied from there.
 * So the table fits the CPU's first cache, and yet a compressor finds no repeat however large its
 * window. The seal also masks the fields of the stamp or tag, and is their checksum.
 *
 * Pure functions, for any thread. The last four implement their namesakes in contents.h. */
#pragma once

#include "client/verify/format/stamp.h"

enum {
    FORMAT2_TAG_SIZE = 32,
    FORMAT2_PLACE_BITS = 11,
    FORMAT2_TABLE_SIZE = (8 << FORMAT2_PLACE_BITS) + STAMP_MAX_SECTOR + 1, /* in bytes */
};

void format2_make_table(uint8_t table[FORMAT2_TABLE_SIZE]);

void format2_fill(const uint8_t *table, const struct stamp *first, size_t at, uint8_t *data,
                  size_t length);
bool format2_decode_stamp(struct stamp *stamp, const uint8_t *sector);
bool format2_decode_tag(struct stamp_tag *tag, const uint8_t *sector);
uint64_t format2_peek_generation(const uint8_t *interval);
