/* The blocks of one pass over a range, as a function of their position in the pass. They tile the
 * range, so no two of a pass overlap, and a random order needs no memory.
 *
 * Pure functions, for any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct order {
    uint64_t length;
    uint64_t block_min, block_max; /* the second is a multiple of the first */
    uint64_t key;                  /* chooses the order and the sizes */
    bool random;
};

struct order_block {
    uint64_t offset;
    uint64_t length; /* cut at the end of the range, so possibly 0 */
};

uint64_t order_count(const struct order *order);
/* `position` is below order_count. */
struct order_block order_block_at(const struct order *order, uint64_t position);
