/* Lock ranges, compared with bit masks for every pair of ranges among a few bytes. */
#include "proto/lock_range.h"

#include "t/unit/unit.h"

enum {
    BYTES = 6,
};

/* The bytes lie at the start of the file, or at its very end. */
static const uint64_t bases[] = {0, P9_RANGE_END - (BYTES - 1)};

static unsigned mask_of(struct p9_range range, uint64_t base)
{
    ck_assert(base <= range.first && range.first <= range.last && range.last < base + BYTES);
    return (2U << (range.last - base)) - (1U << (range.first - base));
}

static void check_pair(struct p9_range held, struct p9_range cut, uint64_t base)
{
    unsigned held_mask = mask_of(held, base);
    unsigned cut_mask = mask_of(cut, base);
    unsigned rest_mask = 0;
    struct p9_range rest[2];
    unsigned count = p9_range_subtract(held, cut, rest);

    for (unsigned i = 0; i < count; i++)
        rest_mask |= mask_of(rest[i], base);
    ck_assert_uint_eq(rest_mask, held_mask & ~cut_mask);
    ck_assert(count < 2 || rest[0].last + 1 < rest[1].first);
    ck_assert_int_eq(p9_range_overlaps(held, cut), (held_mask & cut_mask) != 0);

    bool touching = (held_mask | held_mask << 1 | held_mask >> 1) & cut_mask;
    ck_assert_int_eq(p9_range_merge(&held, cut), touching);
    ck_assert_uint_eq(mask_of(held, base), touching ? held_mask | cut_mask : held_mask);
}

START_TEST(ranges_are_cut_and_merged_as_sets_of_bytes)
{
    struct p9_range ranges[BYTES * BYTES];
    size_t count = 0;

    for (uint64_t first = 0; first < BYTES; first++) {
        for (uint64_t last = first; last < BYTES; last++)
            ranges[count++] = (struct p9_range){bases[_i] + first, bases[_i] + last};
    }
    for (size_t i = 0; i < count * count; i++)
        check_pair(ranges[i / count], ranges[i % count], bases[_i]);
}
END_TEST

START_TEST(length_zero_means_no_end)
{
    ck_assert(p9_range_is_whole_file(p9_range_of(0, 0)));
    ck_assert(!p9_range_is_whole_file(p9_range_of(1, 0)));
    ck_assert_uint_eq(p9_range_of(5, 3).last, 7);
    ck_assert_uint_eq(p9_range_length(p9_range_of(5, 3)), 3);
    ck_assert_uint_eq(p9_range_length(p9_range_of(5, 0)), 0);
    ck_assert_uint_eq(p9_range_of(5, UINT64_MAX).last, P9_RANGE_END);
    ck_assert_uint_eq(p9_range_of(P9_RANGE_END, 1).last, P9_RANGE_END);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, ranges_are_cut_and_merged_as_sets_of_bytes, 0, 2);
    tcase_add_test(tests, length_zero_means_no_end);
}
