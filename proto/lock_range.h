/* The byte ranges of locks, and how one lock cuts another. The server's lock table and the mount's
 * record of its own locks both use it. Pure functions, for any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The last byte of a range that has no end. */
#define P9_RANGE_END ((uint64_t)INT64_MAX)

/* Both ends are included, and first <= last <= P9_RANGE_END. */
struct p9_range {
    uint64_t first, last;
};

/* From the start and length of Tlock or struct flock, where length 0 means no end. `start` must not
 * exceed P9_RANGE_END; a length that would is cut. */
struct p9_range p9_range_of(uint64_t start, uint64_t length);
/* The length for Tlock or struct flock. */
uint64_t p9_range_length(struct p9_range range);

bool p9_range_is_whole_file(struct p9_range range);
bool p9_range_overlaps(struct p9_range one, struct p9_range other);

/* If the two overlap or are adjacent, widens `range` to cover both and returns true. */
bool p9_range_merge(struct p9_range *range, struct p9_range other);

/* Stores in `rest` what remains of `held` when its owner locks or unlocks `cut`, lowest piece
 * first. Returns the number of pieces: 0 if `cut` covers it, 2 if `cut` lies strictly inside,
 * else 1. An owner's ranges never overlap, so one cut splits at most one of them. */
unsigned p9_range_subtract(struct p9_range held, struct p9_range cut, struct p9_range rest[2]);
