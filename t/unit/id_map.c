#include "common/id_map.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <stdio.h>
#include <string.h>

START_TEST(an_empty_map_changes_nothing)
{
    const struct id_map map = {0};

    ck_assert_uint_eq(id_map_to_host(&map, 7), 7);
    ck_assert_uint_eq(id_map_to_client(&map, ID_NONE - 1), ID_NONE - 1);
    ck_assert(id_map_reaches(&map, 0));
}

START_TEST(a_map_has_only_its_ranges)
{
    struct id_map map = {0};

    ck_assert_ptr_null(id_map_add(&map, "1000:1001"));
    ck_assert_ptr_null(id_map_add(&map, "0:4294966295:1000"));
    ck_assert_uint_eq(id_map_to_host(&map, 1000), 1001);
    ck_assert_uint_eq(id_map_to_host(&map, 999), 4294967294);
    ck_assert_uint_eq(id_map_to_host(&map, 1001), ID_NONE);
    ck_assert_uint_eq(id_map_to_host(&map, ID_NONE), ID_NONE);
    ck_assert_uint_eq(id_map_to_client(&map, 1001), 1000);
    ck_assert_uint_eq(id_map_to_client(&map, 4294966295), 0);
    ck_assert_uint_eq(id_map_to_client(&map, 1000), NOBODY);
    ck_assert(!id_map_reaches(&map, 0));
    id_map_clear(&map);
}

START_TEST(translations_go_one_way_and_keep_the_rest)
{
    static const char *const rules[] = {"map:10:110:2",         "guest:20:120:2",
                                        "HOST/130/30/2",        "squash-guest:40:140:5",
                                        "squash-host:150:50:5", "forbid-guest:0:3"};
    static const uint32_t to_host[][2] = {{11, 111}, {12, 12},     {21, 121}, {31, 31},
                                          {44, 140}, {2, ID_NONE}, {3, 3},    {111, 111}};
    static const uint32_t to_client[][2] = {{111, 11}, {121, 121}, {131, 31},
                                            {154, 50}, {155, 155}, {0, 0}};
    struct id_map map = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(rules); i++)
        ck_assert_ptr_null(id_map_add_translation(&map, rules[i]));
    for (size_t i = 0; i < ARRAY_LENGTH(to_host); i++)
        ck_assert_uint_eq(id_map_to_host(&map, to_host[i][0]), to_host[i][1]);
    for (size_t i = 0; i < ARRAY_LENGTH(to_client); i++)
        ck_assert_uint_eq(id_map_to_client(&map, to_client[i][0]), to_client[i][1]);
    id_map_clear(&map);
}

/* Ids stay below 64, so that every one can be tried. */
static void fill_at_random(struct id_map *map, bool closed, uint64_t *seed)
{
    static const char *const types[] = {"map:", "guest:", "squash-guest:", "host:"};

    for (int i = 0; i < 6; i++) {
        unsigned from = (unsigned)(unit_random(seed) % 56);
        unsigned to = (unsigned)(unit_random(seed) % 56);
        unsigned count = (unsigned)(unit_random(seed) % 8 + 1);
        const char *type = closed ? "" : types[unit_random(seed) % ARRAY_LENGTH(types)];
        char text[64];
        snprintf(text, sizeof text, "%s%u:%u:%u", type, from, to, count);
        (closed ? id_map_add : id_map_add_translation)(map, text);
    }
}

START_TEST(random_maps_reach_what_they_translate_to)
{
    uint64_t seed = 1;

    for (int round = 0; round < 400; round++) {
        struct id_map map = {0};
        uint64_t translated = 0, reached = 0;
        fill_at_random(&map, round % 2, &seed);
        for (uint32_t id = 0; id < 64; id++) {
            uint32_t host = id_map_to_host(&map, id);
            translated |= host == ID_NONE ? 0 : UINT64_C(1) << host;
            reached |= (uint64_t)id_map_reaches(&map, id) << id;
            if (map.is_closed && host != ID_NONE)
                ck_assert_uint_eq(id_map_to_client(&map, host), id);
        }
        ck_assert_uint_eq(reached, translated);
        id_map_clear(&map);
    }
}

static const struct {
    const char *text, *problem;
} mistakes[] = {
    {"", "expected CLIENT:HOST"},      {"1000", "expected CLIENT:HOST"},
    {"1:2:", "expected CLIENT:HOST"},  {"1:2:3:4", "expected CLIENT:HOST"},
    {"-1:2", "expected CLIENT:HOST"},  {"root:2", "expected CLIENT:HOST"},
    {"1:2:0", "at least 1"},           {"4294967295:1", "ids go up to"},
    {"1:4294967296", "ids go up to"},  {"1:4294967290:6", "ids go up to"},
    {"95:500:6", "of the client's"},   {"109:500", "of the client's"},
    {"0:500:1000", "of the client's"}, {"500:209", "of the host's"},
    {"500:195:6", "of the host's"},
};

START_TEST(a_mistake_is_named_and_changes_nothing)
{
    struct id_map map = {0};

    ck_assert_ptr_null(id_map_add(&map, "100:200:10"));
    for (size_t i = 0; i < ARRAY_LENGTH(mistakes); i++) {
        const char *problem = id_map_add(&map, mistakes[i].text);
        ck_assert_msg(problem && strstr(problem, mistakes[i].problem), "%s: %s", mistakes[i].text,
                      problem ? problem : "accepted");
    }
    ck_assert_uint_eq(map.to_host.count + map.to_client.count, 2);
    ck_assert_ptr_null(id_map_add(&map, "110:190:10"));
    id_map_clear(&map);
}

START_TEST(the_number_of_ranges_is_limited)
{
    struct id_map map = {0};
    char text[32];

    for (unsigned i = 0; i < ID_MAP_MAX_RANGES; i++) {
        snprintf(text, sizeof text, "%u:%u", i, i);
        ck_assert_ptr_null(id_map_add(&map, text));
    }
    ck_assert_str_eq(id_map_add(&map, "1000:1000"), "a map has at most 340 ranges");
    id_map_clear(&map);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, an_empty_map_changes_nothing);
    tcase_add_test(tests, a_map_has_only_its_ranges);
    tcase_add_test(tests, translations_go_one_way_and_keep_the_rest);
    tcase_add_test(tests, random_maps_reach_what_they_translate_to);
    tcase_add_test(tests, a_mistake_is_named_and_changes_nothing);
    tcase_add_test(tests, the_number_of_ranges_is_limited);
}
