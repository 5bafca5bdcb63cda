/* ninepin-verify's data formats, their comparison, and the journal of its state file. */
#include "client/verify/check/compare.h"
#include "client/verify/format/contents.h"
#include "client/verify/format/statefile.h"
#include "common/base.h"
#include "t/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    INTERVAL = 1024
};

/* The caller frees the pattern. */
static struct expectation expectation_of(struct pattern **pattern, const char *text,
                                         uint32_t interval)
{
    *pattern = NULL;
    ck_assert_ptr_nonnull(pattern_get(pattern, text, interval));
    return (struct expectation){
        *pattern,
        {77, 88, UINT64_C(8) * interval, 3, (*pattern)->id, interval, pattern_format(*pattern)},
        COMPARE_EXACT};
}

START_TEST(a_generation_with_the_same_low_bits_is_stale)
{
    static const uint64_t gaps[] = {32766, 65536, UINT64_C(1) << 32};
    uint8_t data[INTERVAL];
    struct pattern *pattern;
    struct expectation expected = expectation_of(&pattern, _i % 2 ? "0x55" : NULL, INTERVAL);
    struct comparator comparator;
    struct bad_range range;

    ck_assert_int_eq(comparator_init(&comparator, INTERVAL), 0);
    contents_fill(pattern, &expected.stamp, 0, data, INTERVAL);
    expected.stamp.generation += gaps[_i / 2];
    ck_assert(!compare_quickly(&comparator, data, &expected));
    ck_assert_int_eq(compare_sectors(&comparator, data, &expected, 1, &range), COMPARE_BAD);
    ck_assert_uint_eq(range.found_generation, 3);
    comparator_free(&comparator);
    pattern_free_all(&pattern);
}
END_TEST

static void flip_every_bit(const char *text, uint32_t interval, enum compare_rule rule)
{
    uint8_t data[2 * INTERVAL];
    struct pattern *pattern;
    struct expectation expected = expectation_of(&pattern, text, interval);
    struct comparator comparator;
    struct bad_range range;

    ck_assert_int_eq(comparator_init(&comparator, interval), 0);
    contents_fill(pattern, &expected.stamp, 0, data, interval);
    expected.rule = rule;
    expected.stamp.generation = rule == COMPARE_EXACT ? 3 : rule != COMPARE_OPTIONAL;
    ck_assert(compare_quickly(&comparator, data, &expected));
    for (size_t bit = 0; bit < 8 * (size_t)interval; bit++) {
        data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        ck_assert(!compare_quickly(&comparator, data, &expected) &&
                  compare_sectors(&comparator, data, &expected, 1, &range) == COMPARE_BAD &&
                  range.kind == DAMAGE_CORRUPT && range.bits == 1 &&
                  range.first_bad == expected.stamp.offset + bit / 8);
        data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    comparator_free(&comparator);
    pattern_free_all(&pattern);
}

START_TEST(every_single_bit_is_found_under_every_rule)
{
    enum compare_rule rule = (enum compare_rule)_i;

    flip_every_bit("0x00", INTERVAL, rule);
    flip_every_bit(NULL, INTERVAL, rule);
    flip_every_bit(NULL, STAMP_SECTOR, rule);
    /* In an odd interval that was never synced, any piece may be old. */
    if (rule != COMPARE_OPTIONAL) {
        flip_every_bit("0x00", 1100, rule);
        flip_every_bit(NULL, 1100, rule);
    }
}
END_TEST

START_TEST(any_16_bytes_of_format_2_depend_on_run_file_offset_and_generation)
{
    uint8_t data[INTERVAL], other[INTERVAL];
    struct pattern *pattern;
    struct stamp stamp = expectation_of(&pattern, NULL, INTERVAL).stamp;
    uint64_t *const fields[] = {&stamp.run, &stamp.file, &stamp.offset, &stamp.generation};
    uint64_t random = 3;

    for (size_t round = 0; round < 400; round++) {
        size_t equal = 0;
        contents_fill(pattern, &stamp, 0, data, INTERVAL);
        *fields[round % ARRAY_LENGTH(fields)] ^= UINT64_C(1) << unit_random(&random) % 60;
        contents_fill(pattern, &stamp, 0, other, INTERVAL);
        for (size_t at = 0; at + 16 <= INTERVAL; at++)
            equal += memcmp(data + at, other + at, 16) == 0;
        ck_assert_uint_eq(equal, 0);
    }
    pattern_free_all(&pattern);
}
END_TEST

START_TEST(marking_ranges_durable_agrees_with_an_array)
{
    uint64_t random = 4, model[40] = {0};
    struct state state;

    state_init(&state);
    struct state_record *record =
        state_add(&state, "f", NULL, &(struct stamp){.interval = 1}, ARRAY_LENGTH(model));
    for (int round = 0; round < 2000; round++) {
        uint64_t offset = unit_random(&random) % ARRAY_LENGTH(model);
        uint64_t length = MIN(1 + (uint64_t)round % 5, ARRAY_LENGTH(model) - offset);
        uint64_t generation = 1 + unit_random(&random) % 3;
        size_t runs = 0;
        ck_assert_int_eq(state_mark_durable(record, offset, length, generation), 0);
        for (uint64_t at = offset; at < offset + length; at++)
            model[at] = generation;
        for (uint64_t at = 0; at < ARRAY_LENGTH(model); at++) {
            ck_assert_uint_eq(state_range_at(record, at).durable, model[at]);
            runs += model[at] && (at == 0 || model[at] != model[at - 1]);
        }
        ck_assert_uint_eq(record->range_count, runs);
    }
    state_free(&state);
}
END_TEST

static void assert_durable(const char *path, uint64_t first, uint64_t second)
{
    struct problem problem;
    struct state state;

    state_init(&state);
    ck_assert_int_eq(statefile_load(&state, path, &problem), 0);
    const struct state_record *record = TAILQ_LAST(&state.records, state_records);
    ck_assert_uint_eq(state_range_at(record, 0).durable, first);
    ck_assert_uint_eq(state_range_at(record, INTERVAL).durable, second);
    state_free(&state);
}

START_TEST(the_journal_survives_a_save_by_another_worker)
{
    struct stamp stamp = {.interval = INTERVAL, .format = STAMP_FORMAT_2};
    char path[] = "/tmp/ninepin-XXXXXX";
    struct generation_map map;
    struct state state;

    ck_assert_int_eq(close(mkstemp(path)), 0);
    state_init(&state);
    ck_assert_ptr_nonnull(state_add(&state, "other", NULL, &stamp, INTERVAL));
    struct state_record *record = state_add(&state, "f", NULL, &stamp, 2 * INTERVAL);
    ck_assert_int_eq(generation_map_init(&map, 2), 0);
    ck_assert_int_eq(statefile_save(&state, path), 0);
    generation_map_note_write(&map, (struct interval_span){0, 1}, 5);
    generation_map_note_write(&map, (struct interval_span){1, 2}, 6);
    ck_assert_int_eq(statefile_append(&state, path, record, &map, map.unsynced, 1), 0);
    assert_durable(path, 5, 6);
    ck_assert_int_eq(statefile_save(&state, path), 0);
    assert_durable(path, 5, 6);

    /* If the line cannot be appended, the whole state is saved. */
    unlink(path);
    generation_map_note_write(&map, (struct interval_span){0, 1}, 7);
    ck_assert_int_eq(statefile_append(&state, path, record, &map, map.unsynced, 1), 0);
    assert_durable(path, 7, 6);
    unlink(path);
    generation_map_free(&map);
    state_free(&state);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_generation_with_the_same_low_bits_is_stale, 0, 6);
    tcase_add_loop_test(tests, every_single_bit_is_found_under_every_rule, 0, COMPARE_OPTIONAL + 1);
    tcase_add_test(tests, any_16_bytes_of_format_2_depend_on_run_file_offset_and_generation);
    tcase_add_test(tests, marking_ranges_durable_agrees_with_an_array);
    tcase_add_test(tests, the_journal_survives_a_save_by_another_worker);
}
