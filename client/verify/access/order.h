/* The blocks of one pass over a range, as a function of their position in the pass. They tile the
 * range, so no two of a pass overlap, and a random order needs no memory.
 *
 * Pure functions, for any thread. */
#pragma once

#include "client/verify/config/job_parts.h"

enum {
    ORDER_MAX_SLOTS = 100,
};

/* A row of blocks that has each size of a bssplit as often as its share says. */
struct order_row {
    uint64_t count;
    uint64_t starts[2 * ORDER_MAX_SLOTS + 1]; /* of the blocks of the row, laid twice end to end */
};

struct order {
    uint64_t length;
    uint64_t block_min, block_max; /* the second is a multiple of the first */
    uint64_t key;                  /* chooses the order and the sizes */
    bool random;
    const struct order_row *row; /* or NULL; it takes the place of block_min and block_max */
};

struct order_block {
    uint64_t offset;
    uint64_t length; /* cut at the end of the range, so possibly 0 */
};

/* The split has at least two sizes. */
void order_row_init(struct order_row *row, const struct job_split *split, uint64_t key);

uint64_t order_count(const struct order *order);
/* `position` is below order_count. */
struct order_block order_block_at(const struct order *order, uint64_t position);
/* A size by itself, drawn as those of the pass are. */
uint64_t order_draw_size(const struct order *order, uint64_t random);
/* Where a keyed permutation of the numbers below `count` takes `number`. */
uint64_t order_shuffle(uint64_t number, uint64_t count, uint64_t key);
