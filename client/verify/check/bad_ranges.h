/* The damaged ranges of one file, with neighbours of one kind merged. The list starts zeroed, holds
 * copies of what is added, and belongs to one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BAD_RANGES_MAX = 65536,
};

enum damage_kind {
    DAMAGE_CORRUPT,
    DAMAGE_ZEROS,
    DAMAGE_STALE,
    DAMAGE_MISPLACED,
    DAMAGE_TORN,
    DAMAGE_MISSING,
    DAMAGE_MEMORY, /* corrupt, at an offset where our own write buffer is too */
};

/* When two ranges are merged, the details are those of the first, so they still describe the byte
 * at first_bad. */
struct bad_range {
    uint64_t offset, length; /* whole intervals */
    enum damage_kind kind;
    uint64_t first_bad; /* an offset in the file */

    /* Corrupt and memory. `bits` is 0 if there was no stamp to say what to expect. */
    uint64_t bits;
    uint8_t expected_byte, found_byte;
    /* Stale and torn. Both are 0 for data of another run. */
    uint64_t expected_generation, found_generation;
    /* Misplaced: where the byte at first_bad was meant to go. A tag gives only the name's half of
     * the file's id, and leaves the other 0. */
    uint64_t meant_file;
    uint64_t meant_offset;
};

struct bad_ranges {
    struct bad_range *items;
    size_t count, capacity;
    uint64_t unlisted_bytes; /* bad, but past BAD_RANGES_MAX or out of memory */
    bool full;
};

void bad_ranges_add(struct bad_ranges *bad_ranges, const struct bad_range *range);
/* Leaves `from` empty and usable. */
void bad_ranges_move(struct bad_ranges *into, struct bad_ranges *from);
/* Sorts by offset, and merges what was added out of order or twice. */
void bad_ranges_sort(struct bad_ranges *bad_ranges);
/* Leaves it empty and usable. */
void bad_ranges_free(struct bad_ranges *bad_ranges);

static inline bool bad_ranges_any(const struct bad_ranges *bad_ranges)
{
    return bad_ranges->count > 0 || bad_ranges->unlisted_bytes > 0;
}

const char *damage_kind_name(enum damage_kind kind);
