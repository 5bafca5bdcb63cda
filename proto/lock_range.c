#include "proto/lock_range.h"

#include <assert.h>
#include <sys/param.h>

struct p9_range p9_range_of(uint64_t start, uint64_t length)
{
    assert(start <= P9_RANGE_END);
    if (length == 0 || length > P9_RANGE_END - start)
        return (struct p9_range){start, P9_RANGE_END};
    return (struct p9_range){start, start + length - 1};
}

uint64_t p9_range_length(struct p9_range range)
{
    return range.last == P9_RANGE_END ? 0 : range.last - range.first + 1;
}

bool p9_range_is_whole_file(struct p9_range range)
{
    return range.first == 0 && range.last == P9_RANGE_END;
}

bool p9_range_overlaps(struct p9_range one, struct p9_range other)
{
    return one.first <= other.last && other.first <= one.last;
}

bool p9_range_merge(struct p9_range *range, struct p9_range other)
{
    if (range->first > other.last + 1 || other.first > range->last + 1)
        return false;
    *range = (struct p9_range){MIN(range->first, other.first), MAX(range->last, other.last)};
    return true;
}

unsigned p9_range_subtract(struct p9_range held, struct p9_range cut, struct p9_range rest[2])
{
    unsigned count = 0;

    if (held.first < cut.first)
        rest[count++] = (struct p9_range){held.first, MIN(held.last, cut.first - 1)};
    if (held.last > cut.last)
        rest[count++] = (struct p9_range){MAX(held.first, cut.last + 1), held.last};
    return count;
}
