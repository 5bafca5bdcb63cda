#include "common/id_map.h"

#include "common/base.h"
#include "common/value.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIXED_FORMS                                                                                \
    "a translation keeps the ids that it does not list, and a map does not; use one kind or the "  \
    "other"

enum {
    MAX_NUMBERS = 3,
    MAX_TEXT = 64,
};

enum direction {
    TO_HOST = 1,
    TO_CLIENT = 2,
    BOTH_WAYS = TO_HOST | TO_CLIENT,
};

/* The types of virtiofsd's --translate-uid. */
static const struct translation {
    const char *name;
    enum direction direction;
    bool squashes, forbids;
} translations[] = {
    {.name = "map", .direction = BOTH_WAYS},
    {.name = "guest", .direction = TO_HOST},
    {.name = "host", .direction = TO_CLIENT},
    {.name = "squash-guest", .direction = TO_HOST, .squashes = true},
    {.name = "squash-host", .direction = TO_CLIENT, .squashes = true},
    {.name = "forbid-guest", .direction = TO_HOST, .squashes = true, .forbids = true},
};

/* Returns how many numbers there are, or 0 if the text has anything else. */
static size_t parse_numbers(const char *text, char separator, uint64_t numbers[MAX_NUMBERS])
{
    const char separators[] = {separator, '\0'};
    char copy[MAX_TEXT];
    size_t count = 0;

    if ((size_t)snprintf(copy, sizeof copy, "%s", text) >= sizeof copy)
        return 0;
    for (char *rest = copy; rest; count++) {
        if (count == MAX_NUMBERS ||
            value_parse_number(strsep(&rest, separators), INT64_MAX, &numbers[count]) != 0)
            return 0;
    }
    return count;
}

static bool overlaps(const struct id_ranges *ranges, uint32_t first, uint32_t count)
{
    for (size_t i = 0; i < ranges->count; i++) {
        const struct id_range *range = &ranges->each[i];
        if (first < range->first + range->count && range->first < first + count)
            return true;
    }
    return false;
}

static const char *append(struct id_ranges *ranges, struct id_range range)
{
    if (ranges->count == ID_MAP_MAX_RANGES)
        return "a map has at most 340 ranges";
    struct id_range *grown = reallocarray(ranges->each, ranges->count + 1, sizeof *grown);
    if (!grown)
        return "out of memory";
    ranges->each = grown;
    grown[ranges->count++] = range;
    return NULL;
}

/* `numbers` are the first source id, its target and the count. */
static const char *add(struct id_map *map, const struct translation *type,
                       const uint64_t numbers[MAX_NUMBERS])
{
    uint64_t targets = type->squashes ? 1 : numbers[2];

    if (numbers[2] == 0)
        return "the count must be at least 1";
    if (numbers[0] + numbers[2] > ID_NONE || numbers[1] + targets > ID_NONE)
        return "ids go up to 4294967294";
    const struct id_range range = {.first = (uint32_t)numbers[0],
                                   .count = (uint32_t)numbers[2],
                                   .target = type->forbids ? ID_NONE : (uint32_t)numbers[1],
                                   .squashes = type->squashes};
    const struct id_range inverse = {
        .first = range.target, .count = range.count, .target = range.first};
    const struct id_range *outward = type->direction == BOTH_WAYS ? &inverse : &range;

    if (type->direction & TO_HOST && overlaps(&map->to_host, range.first, range.count))
        return "an earlier range has one of these ids of the client's";
    if (type->direction & TO_CLIENT && overlaps(&map->to_client, outward->first, outward->count))
        return "an earlier range has one of these ids of the host's";
    const char *problem = type->direction & TO_HOST ? append(&map->to_host, range) : NULL;
    if (!problem && type->direction & TO_CLIENT)
        problem = append(&map->to_client, *outward);
    return problem;
}

const char *id_map_add(struct id_map *map, const char *text)
{
    uint64_t numbers[MAX_NUMBERS] = {[2] = 1};

    if (parse_numbers(text, ':', numbers) < 2)
        return "expected CLIENT:HOST or CLIENT:HOST:COUNT, in numbers, such as 1000:1001";
    if (!map->is_closed && !id_map_is_empty(map))
        return MIXED_FORMS;
    map->is_closed = true;
    return add(map, &(struct translation){.direction = BOTH_WAYS}, numbers);
}

static const struct translation *find_translation(const char *name, size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(translations); i++) {
        if (strlen(translations[i].name) == length &&
            strncasecmp(translations[i].name, name, length) == 0)
            return &translations[i];
    }
    return NULL;
}

const char *id_map_add_translation(struct id_map *map, const char *text)
{
    uint64_t numbers[MAX_NUMBERS];
    /* As in virtiofsd, whatever follows the type separates the numbers too. */
    const char *separator = text;

    while (isalnum((unsigned char)*separator) || *separator == '-' || *separator == '_')
        separator++;
    const struct translation *type = find_translation(text, (size_t)(separator - text));
    if (!type)
        return "expected map, guest, host, squash-guest, squash-host or forbid-guest in front, as "
               "in map:1000:1001:1";
    size_t count = *separator ? parse_numbers(separator + 1, *separator, numbers) : 0;
    if (type->forbids && count != 2)
        return "expected forbid-guest:FIRST:COUNT, in numbers";
    if (!type->forbids && count != 3)
        return "expected TYPE:FROM:TO:COUNT, such as map:1000:1001:1";
    if (map->is_closed)
        return MIXED_FORMS;
    return add(map, type, type->forbids ? (uint64_t[]){numbers[0], 0, numbers[1]} : numbers);
}

void id_map_clear(struct id_map *map)
{
    free(map->to_host.each);
    free(map->to_client.each);
    *map = (struct id_map){0};
}

bool id_map_is_empty(const struct id_map *map)
{
    return map->to_host.count == 0 && map->to_client.count == 0;
}

static uint32_t translate(const struct id_ranges *ranges, uint32_t id, uint32_t otherwise)
{
    for (size_t i = 0; i < ranges->count; i++) {
        const struct id_range *range = &ranges->each[i];
        if (id >= range->first && id - range->first < range->count)
            return range->squashes ? range->target : range->target + (id - range->first);
    }
    return otherwise;
}

uint32_t id_map_to_host(const struct id_map *map, uint32_t id)
{
    return translate(&map->to_host, id, map->is_closed ? ID_NONE : id);
}

uint32_t id_map_to_client(const struct id_map *map, uint32_t id)
{
    return translate(&map->to_client, id, map->is_closed ? NOBODY : id);
}

bool id_map_reaches(const struct id_map *map, uint32_t host_id)
{
    for (size_t i = 0; i < map->to_host.count; i++) {
        const struct id_range *range = &map->to_host.each[i];
        uint32_t targets = range->squashes ? 1 : range->count;
        if (host_id >= range->target && host_id - range->target < targets)
            return true;
    }
    return id_map_to_host(map, host_id) == host_id;
}
