#include "client/verify/run/order.h"

#include "client/verify/base/mix.h"
#include "common/base.h"

/* The range is cut into cells of block_min + block_max bytes, and each cell in two. Wherever the
 * cut falls both halves have a permitted size, and all sizes are equally likely. */

uint64_t order_count(const struct order *order)
{
    return 2 * howmany(order->length, order->block_min + order->block_max);
}

/* A keyed permutation of the numbers below `count`. Each round is one-to-one on the numbers of
 * `bits` bits, and repeating the rounds until the result is below `count` (cycle walking) keeps it
 * so. */
static uint64_t shuffle(uint64_t position, uint64_t count, uint64_t key)
{
    unsigned bits = 64 - (unsigned)__builtin_clzll(count - 1);
    uint64_t mask = UINT64_MAX >> (64 - bits);

    do {
        for (uint64_t round = 0; round < 4; round++) {
            uint64_t secret = mix(~key, round);
            position = (position * (secret | 1) + (secret >> 32)) & mask;
            position ^= position >> (bits + 1) / 2;
        }
    } while (position >= count);
    return position;
}

struct order_block order_block_at(const struct order *order, uint64_t position)
{
    uint64_t index = order->random ? shuffle(position, order_count(order), order->key) : position;
    uint64_t cell = order->block_min + order->block_max;
    uint64_t cut = order->block_min;

    if (order->block_max > cut)
        cut *= 1 + mix(order->key, index / 2) % (order->block_max / cut);
    uint64_t start = MIN(order->length, index / 2 * cell + (index % 2 ? cut : 0));
    return (struct order_block){start, MIN(order->length - start, index % 2 ? cell - cut : cut)};
}
