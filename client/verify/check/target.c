#include "client/verify/check/target.h"

#include "common/base.h"

#include <stdlib.h>

/* The path that the state knows the target by: its own or else, for a file that is now reached
 * another way, the only one that ends in the same name. NULL if there is none. */
static const char *recorded_path(const struct target *target, const struct state *state)
{
    const struct state_record *record;
    const char *similar = NULL;
    bool ambiguous = false;

    TAILQ_FOREACH (record, &state->records, link) {
        if (strcmp(record->path, target->path) == 0)
            return record->path;
        if (target->basis == TARGET_WRITTEN ||
            strcmp(basename(record->path), basename(target->path)) != 0)
            continue;
        ambiguous |= similar && strcmp(similar, record->path) != 0;
        similar = record->path;
    }
    return ambiguous ? NULL : similar;
}

int target_find_records(struct target *target, struct state *state)
{
    const char *path = recorded_path(target, state);
    struct state_record *record;

    if (!path)
        return 0;
    TAILQ_FOREACH (record, &state->records, link) {
        if (strcmp(record->path, path) != 0)
            continue;
        /* Drop the earlier records that this one covers completely. */
        size_t kept = 0;
        for (size_t i = 0; i < target->record_count; i++) {
            struct state_record *earlier = target->records[i];
            if (earlier->stamp.offset < record->stamp.offset ||
                state_record_end(earlier) > state_record_end(record))
                target->records[kept++] = earlier;
            else
                earlier->used = true;
        }
        struct state_record **grown =
            reallocarray(target->records, kept + 1, sizeof(struct state_record *));
        if (!grown)
            return -ENOMEM;
        grown[kept] = record;
        target->records = grown;
        target->record_count = kept + 1;
    }
    return 0;
}

const struct state_record *target_record_at(const struct target *target, uint64_t offset)
{
    for (size_t i = target->record_count; i-- > 0;) {
        const struct state_record *record = target->records[i];
        if (offset >= record->stamp.offset && offset < state_record_end(record))
            return record;
    }
    return NULL;
}

void target_free(struct target *target)
{
    generation_map_free(&target->generations);
    bad_ranges_free(&target->bad_ranges);
    bad_ranges_free(&target->pending_ranges);
    free(target->records);
    free(target->path);
}

struct interval_span target_span(const struct target *target, uint64_t offset, uint64_t length)
{
    uint64_t interval = target->stamp.interval, first = (offset - target->stamp.offset) / interval;

    return (struct interval_span){first, first + length / interval};
}

static bool records_expect(const struct target *target, uint64_t offset,
                           struct target_expectation *expectation)
{
    const struct state_record *record = target_record_at(target, offset);

    if (!record)
        return false;
    struct state_range range = state_range_at(record, offset);
    uint64_t least = target->basis == TARGET_WRITTEN ? range.written : range.durable;
    expectation->stamp = record->stamp;
    expectation->stamp.offset = offset;
    expectation->stamp.generation = least;
    expectation->rule = least ? COMPARE_AT_LEAST : COMPARE_OPTIONAL;
    return !range.unknown && (least || offset < target->file.size);
}

bool target_expects(const struct target *target, uint64_t offset,
                    struct target_expectation *expectation)
{
    if (target->basis == TARGET_WRITTEN || target->basis == TARGET_DURABLE)
        return records_expect(target, offset, expectation);
    *expectation = (struct target_expectation){target->stamp, COMPARE_WHOLE};
    expectation->stamp.offset = offset;
    if (target->basis == TARGET_OWN_WRITES) {
        expectation->stamp.generation =
            generation_map_get(&target->generations, target_span(target, offset, 0).first)
                .generation;
        expectation->rule = COMPARE_EXACT;
    }
    return expectation->stamp.generation > 0;
}
