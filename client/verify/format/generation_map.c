#include "client/verify/format/generation_map.h"

#include "common/base.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* An entry is BLANK, UNKNOWN, or 1 + generation % MODULUS with or without UNSYNCED. */
enum {
    BLANK = 0,
    MODULUS = 0x7ffe,
    UNKNOWN = 0x7fff,
    UNSYNCED = 0x8000,
};

int generation_map_init(struct generation_map *map, uint64_t count)
{
    *map = (struct generation_map){.count = count};
    if (count == 0)
        return 0;
    if (count > SIZE_MAX / sizeof *map->entries)
        return -ENOMEM;
    void *entries = mmap(NULL, (size_t)count * sizeof *map->entries, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (entries == MAP_FAILED)
        return -ENOMEM;
    map->entries = entries;
    map->unsynced = calloc((size_t)MIN(count, GENERATION_MAP_MAX_SPANS), sizeof *map->unsynced);
    return map->unsynced ? 0 : -ENOMEM;
}

void generation_map_free(struct generation_map *map)
{
    if (map->entries)
        munmap(map->entries, (size_t)map->count * sizeof *map->entries);
    free(map->unsynced);
    *map = (struct generation_map){0};
}

static void set(struct generation_map *map, struct interval_span span, uint16_t entry)
{
    struct interval_span *touched = &map->touched;

    for (uint64_t i = span.first; i < span.end; i++)
        map->entries[i] = entry;
    touched->first = touched->end ? MIN(touched->first, span.first) : span.first;
    touched->end = MAX(touched->end, span.end);
}

static size_t span_capacity(const struct generation_map *map)
{
    return (size_t)MIN(map->count, GENERATION_MAP_MAX_SPANS);
}

void generation_map_note_write(struct generation_map *map, struct interval_span span,
                               uint64_t generation)
{
    size_t count = map->unsynced_count;

    map->newest = MAX(map->newest, generation);
    set(map, span, (uint16_t)(UNSYNCED | (1 + generation % MODULUS)));
    if (count >= span_capacity(map))
        map->unsynced_count = GENERATION_MAP_MAX_SPANS + 1;
    else if (count > 0 && map->unsynced[count - 1].end == span.first)
        map->unsynced[count - 1].end = span.end;
    else
        map->unsynced[map->unsynced_count++] = span;
}

void generation_map_note_synced_write(struct generation_map *map, struct interval_span span,
                                      uint64_t generation)
{
    map->newest = MAX(map->newest, generation);
    set(map, span, (uint16_t)(1 + generation % MODULUS));
}

void generation_map_note_failure(struct generation_map *map, struct interval_span span)
{
    set(map, span, UNKNOWN);
}

static void apply_sync(struct generation_map *map, struct interval_span span, bool succeeded)
{
    for (uint64_t i = span.first; i < span.end; i++) {
        if (map->entries[i] & UNSYNCED)
            map->entries[i] = succeeded ? map->entries[i] & (UNSYNCED - 1) : UNKNOWN;
    }
}

void generation_map_note_sync(struct generation_map *map, bool succeeded)
{
    if (map->unsynced_count > GENERATION_MAP_MAX_SPANS) {
        apply_sync(map, map->touched, succeeded);
    } else {
        for (size_t i = 0; i < map->unsynced_count; i++)
            apply_sync(map, map->unsynced[i], succeeded);
    }
    map->unsynced_count = 0;
}

void generation_map_clear(struct generation_map *map)
{
    set(map, map->touched, BLANK);
    map->touched = (struct interval_span){0};
    map->unsynced_count = 0;
}

struct generation_map_entry generation_map_get(const struct generation_map *map, uint64_t index)
{
    uint16_t entry = map->entries[index];

    if (entry == BLANK || entry == UNKNOWN)
        return (struct generation_map_entry){.unknown = entry == UNKNOWN};
    uint64_t low = (uint64_t)(entry & (UNSYNCED - 1)) - 1;
    uint64_t age = (map->newest + MODULUS - low) % MODULUS;
    return (struct generation_map_entry){map->newest - age, !(entry & UNSYNCED), false};
}

uint64_t generation_map_run_end(const struct generation_map *map, uint64_t first, uint64_t limit)
{
    uint64_t end = first + 1;

    if (first >= map->touched.end)
        return limit;
    if (first < map->touched.first)
        return MIN(map->touched.first, limit);
    while (end < limit && map->entries[end] == map->entries[first])
        end++;
    return end;
}
