#include "client/verify/format/state.h"

#include "common/base.h"

#include <stdlib.h>
#include <string.h>

void state_init(struct state *state)
{
    TAILQ_INIT(&state->records);
    pthread_mutex_init(&state->lock, NULL);
}

static void free_record(struct state_record *record)
{
    free(record->path);
    free(record->pattern);
    free(record->ranges);
    free(record);
}

void state_free(struct state *state)
{
    for (struct state_record *record = TAILQ_FIRST(&state->records), *next; record; record = next) {
        next = TAILQ_NEXT(record, link);
        free_record(record);
    }
    pthread_mutex_destroy(&state->lock);
}

struct state_record *state_add(struct state *state, const char *path, const char *pattern,
                               const struct stamp *stamp, uint64_t length)
{
    struct state_record *record = malloc(sizeof *record);

    if (!record)
        return NULL;
    *record = (struct state_record){.path = strdup(path),
                                    .pattern = pattern ? strdup(pattern) : NULL,
                                    .stamp = *stamp,
                                    .length = length};
    if (!record->path || (pattern && !record->pattern)) {
        free_record(record);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&state->records, record, link);
    return record;
}

void state_forget(struct state *state, const char *path)
{
    for (struct state_record *record = TAILQ_FIRST(&state->records), *next; record; record = next) {
        next = TAILQ_NEXT(record, link);
        if (strcmp(record->path, path) == 0) {
            TAILQ_REMOVE(&state->records, record, link);
            free_record(record);
        }
    }
}

int state_append_range(struct state_record *record, struct state_range range)
{
    struct state_range *last =
        record->range_count ? &record->ranges[record->range_count - 1] : NULL;

    if (last && last->offset + last->length == range.offset && last->written == range.written &&
        last->durable == range.durable && last->unknown == range.unknown) {
        last->length += range.length;
        return 0;
    }
    if (record->range_count == record->range_capacity) {
        size_t capacity = MAX(4, 2 * record->range_capacity);
        struct state_range *grown = reallocarray(record->ranges, capacity, sizeof *grown);
        if (!grown)
            return -ENOMEM;
        record->ranges = grown;
        record->range_capacity = capacity;
    }
    record->ranges[record->range_count++] = range;
    return 0;
}

struct state_range state_range_at(const struct state_record *record, uint64_t offset)
{
    size_t low = 0, high = record->range_count;

    /* Finds the first range that ends past the offset. */
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (record->ranges[middle].offset + record->ranges[middle].length <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == record->range_count)
        return (struct state_range){.offset = offset,
                                    .length = record->stamp.offset + record->length - offset};
    if (record->ranges[low].offset > offset)
        return (struct state_range){.offset = offset,
                                    .length = record->ranges[low].offset - offset};
    return record->ranges[low];
}

/* The longest range that starts at interval `index` and has the same values throughout. */
static struct state_range describe(const struct state_record *record,
                                   const struct generation_map *map, uint64_t index)
{
    uint64_t interval = record->stamp.interval, limit = map->count;
    struct generation_map_entry entry = generation_map_get(map, index);
    struct state_range range = {.offset = record->stamp.offset + index * interval,
                                .written = entry.generation,
                                .durable = entry.generation,
                                .unknown = entry.unknown};

    /* An unsynced write has replaced the durable generation in the map, but the old record still
     * has it. */
    if (entry.generation && !entry.synced) {
        struct state_range under = state_range_at(record, range.offset);
        range.durable = under.durable;
        range.unknown = under.unknown;
        limit = (under.offset + under.length - record->stamp.offset) / interval;
    }
    range.length = (generation_map_run_end(map, index, limit) - index) * interval;
    return range;
}

int state_update(struct state *state, struct state_record *record, const struct generation_map *map)
{
    struct state_record fresh = {0};

    for (uint64_t index = 0; index < map->count;) {
        struct state_range range = describe(record, map, index);
        if ((range.written || range.unknown) && state_append_range(&fresh, range) != 0) {
            free(fresh.ranges);
            return -ENOMEM;
        }
        index += range.length / record->stamp.interval;
    }
    pthread_mutex_lock(&state->lock);
    free(record->ranges);
    record->ranges = fresh.ranges;
    record->range_count = fresh.range_count;
    record->range_capacity = fresh.range_capacity;
    pthread_mutex_unlock(&state->lock);
    return 0;
}
