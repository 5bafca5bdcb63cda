#include "client/verify/access/order.h"

#include "client/verify/base/mix.h"
#include "common/base.h"

/* The range is cut into cells of one length. With a range of sizes, a cell has block_min +
 * block_max bytes and is cut in two: wherever the cut falls both halves have a permitted size, and
 * all sizes are equally likely. With a split, a cell is the row, rotated by a different amount each
 * time. */

/* Each round is one-to-one on the numbers of `bits` bits, and repeating the rounds until the result
 * is below `count` (cycle walking) keeps it so. */
uint64_t order_shuffle(uint64_t number, uint64_t count, uint64_t key)
{
    if (count < 2)
        return 0;
    unsigned bits = 64 - (unsigned)__builtin_clzll(count - 1);
    uint64_t mask = UINT64_MAX >> (64 - bits);
    do {
        for (uint64_t round = 0; round < 4; round++) {
            uint64_t secret = mix(~key, round);
            number = (number * (secret | 1) + (secret >> 32)) & mask;
            number ^= number >> (bits + 1) / 2;
        }
    } while (number >= count);
    return number;
}

void order_row_init(struct order_row *row, const struct job_split *split, uint64_t key)
{
    uint64_t sizes[ORDER_MAX_SLOTS];

    row->count = 0;
    for (size_t i = 0; i < split->count; i++) {
        for (uint64_t share = 0; share < split->percents[i]; share++)
            sizes[row->count++] = split->sizes[i];
    }
    row->starts[0] = 0;
    for (uint64_t i = 0; i < 2 * row->count; i++)
        row->starts[i + 1] = row->starts[i] + sizes[order_shuffle(i % row->count, row->count, key)];
}

uint64_t order_count(const struct order *order)
{
    const struct order_row *row = order->row;

    if (row)
        return row->count * howmany(order->length, row->starts[row->count]);
    return 2 * howmany(order->length, order->block_min + order->block_max);
}

uint64_t order_draw_size(const struct order *order, uint64_t random)
{
    if (order->row) {
        uint64_t slot = random % order->row->count;
        return order->row->starts[slot + 1] - order->row->starts[slot];
    }
    return order->block_min * (1 + random % (order->block_max / order->block_min));
}

static struct order_block block_of_range(const struct order *order, uint64_t index)
{
    uint64_t cell = order->block_min + order->block_max, cut = order->block_min;

    if (order->block_max > cut)
        cut = order_draw_size(order, mix(order->key, index / 2));
    if (index % 2)
        return (struct order_block){index / 2 * cell + cut, cell - cut};
    return (struct order_block){index / 2 * cell, cut};
}

static struct order_block block_of_row(const struct order *order, uint64_t index)
{
    const struct order_row *row = order->row;
    uint64_t cell = index / row->count, slot = index % row->count;
    const uint64_t *starts = &row->starts[mix(order->key, cell) % row->count];

    return (struct order_block){cell * row->starts[row->count] + starts[slot] - starts[0],
                                starts[slot + 1] - starts[slot]};
}

struct order_block order_block_at(const struct order *order, uint64_t position)
{
    uint64_t index = position;

    if (order->random)
        index = order_shuffle(position, order_count(order), order->key);
    struct order_block block =
        order->row ? block_of_row(order, index) : block_of_range(order, index);
    block.offset = MIN(block.offset, order->length);
    block.length = MIN(block.length, order->length - block.offset);
    return block;
}
