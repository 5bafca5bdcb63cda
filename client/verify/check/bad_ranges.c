#include "client/verify/check/bad_ranges.h"

#include "client/verify/format/stamp.h"
#include "common/base.h"

#include <stdlib.h>

const char *damage_kind_name(enum damage_kind kind)
{
    static const char *const names[] = {"corrupt", "zeros",   "stale", "misplaced",
                                        "torn",    "missing", "memory"};

    return names[kind];
}

/* Extends `into` by `next`, if that is the same kind of damage and touches it. Returns whether it
 * did. */
static bool merge(struct bad_range *into, const struct bad_range *next)
{
    uint64_t end = into->offset + into->length;

    if (next->kind != into->kind || next->offset < into->offset || next->offset > end)
        return false;
    if (into->kind == DAMAGE_MISPLACED &&
        (stamp_name(next->meant_file) != stamp_name(into->meant_file) ||
         next->meant_offset - next->first_bad != into->meant_offset - into->first_bad))
        return false;
    /* A range that overlaps is the same damage read again, and its bits have been counted. */
    if (next->offset == end)
        into->bits += next->bits;
    into->length = MAX(end, next->offset + next->length) - into->offset;
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct bad_range *a = left, *b = right;

    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (int)a->kind - (int)b->kind;
}

void bad_ranges_sort(struct bad_ranges *bad_ranges)
{
    size_t kept = 1;

    if (bad_ranges->count == 0)
        return;
    qsort(bad_ranges->items, bad_ranges->count, sizeof *bad_ranges->items, compare);
    for (size_t i = 1; i < bad_ranges->count; i++) {
        if (!merge(&bad_ranges->items[kept - 1], &bad_ranges->items[i]))
            bad_ranges->items[kept++] = bad_ranges->items[i];
    }
    bad_ranges->count = kept;
}

static void make_room(struct bad_ranges *bad_ranges)
{
    bad_ranges_sort(bad_ranges);
    if (bad_ranges->count < bad_ranges->capacity / 2)
        return;
    size_t capacity = MAX(16, 2 * bad_ranges->capacity);
    struct bad_range *grown = capacity <= BAD_RANGES_MAX
                                  ? reallocarray(bad_ranges->items, capacity, sizeof *grown)
                                  : NULL;
    bad_ranges->full = !grown;
    if (grown) {
        bad_ranges->items = grown;
        bad_ranges->capacity = capacity;
    }
}

void bad_ranges_add(struct bad_ranges *bad_ranges, const struct bad_range *range)
{
    if (bad_ranges->count > 0) {
        if (merge(&bad_ranges->items[bad_ranges->count - 1], range))
            return;
    }
    if (bad_ranges->count == bad_ranges->capacity && !bad_ranges->full)
        make_room(bad_ranges);
    if (bad_ranges->count < bad_ranges->capacity)
        bad_ranges->items[bad_ranges->count++] = *range;
    else
        bad_ranges->unlisted_bytes += range->length;
}

void bad_ranges_move(struct bad_ranges *into, struct bad_ranges *from)
{
    for (size_t i = 0; i < from->count; i++)
        bad_ranges_add(into, &from->items[i]);
    into->unlisted_bytes += from->unlisted_bytes;
    bad_ranges_free(from);
}

void bad_ranges_free(struct bad_ranges *bad_ranges)
{
    free(bad_ranges->items);
    *bad_ranges = (struct bad_ranges){0};
}
