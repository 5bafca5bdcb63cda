#include "client/verify/check/target.h"

#include "common/base.h"

#include <stdlib.h>

/* The path that the state knows the target by: its own or else, for a file that is now reached
 * another way, the only one that ends in the same name. Records that were kept from earlier runs
 * yield to those of the last. NULL if there is no such path. */
static const char *recorded_path(const struct target *target, const struct state *state)
{
    const struct state_record *record, *similar = NULL;
    bool ambiguous = false;

    for (record = state_first_named(state, stamp_name(target->id)); record;
         record = state_next_named(record)) {
        if (strcmp(record->path, target->path) == 0)
            return record->path;
        if (target->basis == TARGET_WRITTEN ||
            strcmp(basename(record->path), basename(target->path)) != 0)
            continue;
        if (similar && similar->kept && !record->kept)
            ambiguous = false;
        else
            ambiguous |= similar && strcmp(similar->path, record->path) != 0;
        similar = record;
    }
    return ambiguous || !similar ? NULL : similar->path;
}

int target_find_records(struct target *target, struct state *state)
{
    const char *path = recorded_path(target, state);
    struct state_record *record;

    if (!path)
        return 0;
    for (record = state_first_named(state, stamp_name(target->id)); record;
         record = state_next_named(record)) {
        if (strcmp(record->path, path) != 0)
            continue;
        /* Drop the earlier records that this one hides. */
        size_t kept = 0;
        for (size_t i = 0; i < target->record_count; i++) {
            struct state_record *earlier = target->records[i];
            if (!state_hides(record, earlier))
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
    target->record_patterns = calloc(target->record_count + 1, sizeof(struct pattern *));
    return target->record_patterns ? 0 : -ENOMEM;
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
    free(target->record_patterns);
    free(target->swapped_with);
    free(target->path);
}

struct interval_span target_span(const struct target *target, uint64_t offset, uint64_t length)
{
    uint64_t interval = target->stamp.interval, first = (offset - target->stamp.offset) / interval;

    return (struct interval_span){first, first + length / interval};
}

bool target_has_interval(const struct target *target, uint64_t interval)
{
    for (size_t i = 0; i < target->record_count; i++) {
        if (target->records[i]->stamp.interval == interval)
            return true;
    }
    return false;
}

static uint32_t common_divisor(uint32_t one, uint32_t other)
{
    while (other) {
        uint32_t rest = one % other;
        one = other;
        other = rest;
    }
    return one;
}

uint32_t target_common_interval(const struct target *target, const struct state_record *record,
                                bool all)
{
    uint32_t interval = record->stamp.interval;

    for (size_t i = 0; i < target->record_count && interval % STAMP_SECTOR == 0; i++) {
        const struct state_record *other = target->records[i];
        bool overlaps = other->stamp.offset < state_record_end(record) &&
                        record->stamp.offset < state_record_end(other);
        if ((all || overlaps) && other->stamp.interval % STAMP_SECTOR == 0)
            interval = common_divisor(interval, other->stamp.interval);
    }
    return interval;
}

bool target_can_compare(const struct target *target, const struct state_record *record)
{
    uint32_t unit = target->stamp.interval;

    return record->stamp.interval == unit ||
           (unit % STAMP_SECTOR == 0 && record->stamp.interval % unit == 0);
}

/* Goes from the newest record down to the first that demands something. Where a run has made
 * nothing durable, its data may be there or else what was there before. */
static size_t expect_records(const struct target *target, uint64_t offset,
                             struct expectation list[])
{
    size_t count = 0;

    for (size_t i = target->record_count; i-- > 0;) {
        const struct state_record *record = target->records[i];
        if (offset + target->stamp.interval <= record->stamp.offset ||
            offset >= state_record_end(record))
            continue;
        if (!target->record_patterns[i])
            return 0;
        struct state_range range = state_range_at(record, offset);
        if (range.unknown)
            return 0;
        bool may_have_crashed = target->basis == TARGET_DURABLE || record->kept;
        struct expectation expectation = {.pattern = target->record_patterns[i],
                                          .stamp = record->stamp};
        expectation.stamp.offset = offset;
        expectation.stamp.generation = may_have_crashed ? range.durable : range.written;
        expectation.rule = expectation.stamp.generation ? COMPARE_AT_LEAST : COMPARE_OPTIONAL;
        if (list)
            list[count] = expectation;
        count++;
        if (expectation.rule == COMPARE_AT_LEAST)
            return count;
    }
    return offset < target->file.size ? count : 0;
}

size_t target_expectations(const struct target *target, uint64_t offset, struct expectation list[])
{
    struct expectation expectation = {target->pattern, target->stamp, COMPARE_WHOLE};

    if (target->basis == TARGET_WRITTEN || target->basis == TARGET_DURABLE)
        return expect_records(target, offset, list);
    expectation.stamp.offset = offset;
    if (target->basis == TARGET_OWN_WRITES) {
        expectation.stamp.generation =
            generation_map_get(&target->generations, target_span(target, offset, 0).first)
                .generation;
        expectation.rule = COMPARE_EXACT;
    }
    if (list)
        list[0] = expectation;
    return expectation.stamp.generation > 0;
}

bool target_skips_durable(const struct target *target)
{
    for (size_t i = 0; i < target->record_count; i++) {
        const struct state_record *record = target->records[i];
        uint64_t interval = target->stamp.interval;
        uint64_t end = MIN(state_record_end(record), target_end(target));
        for (uint64_t offset = MAX(roundup(record->stamp.offset, interval), target->stamp.offset);
             offset < end; offset += interval) {
            if (state_range_at(record, offset).durable && !target_can_check(target, offset))
                return true;
        }
    }
    return false;
}
