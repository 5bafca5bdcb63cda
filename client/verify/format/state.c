#include "client/verify/format/state.h"

#include "common/base.h"

#include <stdlib.h>
#include <string.h>

void state_init(struct state *state)
{
    TAILQ_INIT(&state->records);
    for (size_t i = 0; i < STATE_BUCKETS; i++)
        TAILQ_INIT(&state->buckets[i]);
    state->may_append = false;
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

static struct state_records *bucket_of(struct state *state, const struct state_record *record)
{
    return &state->buckets[stamp_name(record->stamp.file) % STATE_BUCKETS];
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
    TAILQ_INSERT_TAIL(bucket_of(state, record), record, bucket_link);
    return record;
}

void state_remove(struct state *state, struct state_record *record)
{
    TAILQ_REMOVE(&state->records, record, link);
    TAILQ_REMOVE(bucket_of(state, record), record, bucket_link);
    free_record(record);
}

static struct state_record *skip_other_names(struct state_record *record, uint32_t name)
{
    while (record && stamp_name(record->stamp.file) != name)
        record = TAILQ_NEXT(record, bucket_link);
    return record;
}

struct state_record *state_first_named(const struct state *state, uint32_t name)
{
    return skip_other_names(TAILQ_FIRST(&state->buckets[name % STATE_BUCKETS]), name);
}

struct state_record *state_next_named(const struct state_record *record)
{
    return skip_other_names(TAILQ_NEXT(record, bucket_link), stamp_name(record->stamp.file));
}

void state_forget(struct state *state, const char *path)
{
    uint32_t name = stamp_name(stamp_file_id(path));

    for (struct state_record *record = state_first_named(state, name), *next; record;
         record = next) {
        next = state_next_named(record);
        if (strcmp(record->path, path) == 0)
            state_remove(state, record);
    }
}

bool state_hides(const struct state_record *later, const struct state_record *earlier)
{
    uint64_t offset = earlier->stamp.offset, end = state_record_end(earlier);

    if (offset < later->stamp.offset || end > state_record_end(later))
        return false;
    while (offset < end) {
        struct state_range range = state_range_at(later, offset);
        if (!range.durable && !range.unknown)
            return false;
        offset = range.offset + range.length;
    }
    return true;
}

static bool is_hidden(const struct state_record *record)
{
    for (const struct state_record *later = record; (later = state_next_named(later));) {
        if (state_same_path(later, record) && state_hides(later, record))
            return true;
    }
    return false;
}

void state_prune(struct state *state)
{
    for (struct state_record *record = TAILQ_FIRST(&state->records), *next; record; record = next) {
        next = TAILQ_NEXT(record, link);
        if (record->kept && is_hidden(record))
            state_remove(state, record);
    }
}

static int reserve_ranges(struct state_record *record, size_t count)
{
    if (count <= record->range_capacity)
        return 0;
    size_t capacity = MAX(count + 3, 2 * record->range_capacity);
    struct state_range *grown = reallocarray(record->ranges, capacity, sizeof *grown);
    if (!grown)
        return -ENOMEM;
    record->ranges = grown;
    record->range_capacity = capacity;
    return 0;
}

/* Adds a range to a list that has room for it, or else extends the last one. */
static void append(struct state_range list[], size_t *count, struct state_range range)
{
    struct state_range *last = *count ? &list[*count - 1] : NULL;

    if (last && last->offset + last->length == range.offset && last->written == range.written &&
        last->durable == range.durable && last->unknown == range.unknown)
        last->length += range.length;
    else
        list[(*count)++] = range;
}

int state_append_range(struct state_record *record, struct state_range range)
{
    int error = reserve_ranges(record, record->range_count + 1);

    if (!error)
        append(record->ranges, &record->range_count, range);
    return error;
}

/* The index of the first range that ends past the offset, or the count. */
static size_t find_range(const struct state_record *record, uint64_t offset)
{
    size_t low = 0, high = record->range_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (record->ranges[middle].offset + record->ranges[middle].length <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct state_range state_range_at(const struct state_record *record, uint64_t offset)
{
    size_t index = find_range(record, offset);
    uint64_t next =
        index < record->range_count ? record->ranges[index].offset : state_record_end(record);

    if (next > offset)
        return (struct state_range){.offset = offset, .length = next - offset};
    return record->ranges[index];
}

int state_mark_durable(struct state_record *record, uint64_t offset, uint64_t length,
                       uint64_t generation)
{
    uint64_t end = offset + length;
    /* The ranges from `first` up to `after` overlap or touch the new one, and are replaced. */
    size_t first = offset ? find_range(record, offset - 1) : 0, after = find_range(record, end);
    struct state_range pieces[3];
    size_t count = 0;

    if (reserve_ranges(record, record->range_count + 2) != 0)
        return -ENOMEM;
    struct state_range *ranges = record->ranges;
    if (first < record->range_count && ranges[first].offset < offset) {
        pieces[count] = ranges[first];
        pieces[count++].length = offset - ranges[first].offset;
    }
    append(pieces, &count, (struct state_range){offset, length, generation, generation, false});
    if (after < record->range_count && ranges[after].offset <= end) {
        struct state_range rest = ranges[after++];
        rest.length -= end - rest.offset;
        rest.offset = end;
        append(pieces, &count, rest);
    }
    memmove(ranges + first + count, ranges + after, (record->range_count - after) * sizeof *ranges);
    memcpy(ranges + first, pieces, count * sizeof *ranges);
    record->range_count = record->range_count - (after - first) + count;
    return 0;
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
