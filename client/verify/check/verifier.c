#include "client/verify/check/verifier.h"

#include "client/verify/format/contents.h"
#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_DUMPS = 16
};

int verifier_init(struct verifier *verifier, size_t interval, size_t most_records)
{
    verifier->expectations = calloc(most_records + 1, sizeof *verifier->expectations);
    return verifier->expectations ? comparator_init(&verifier->comparator, interval) : -ENOMEM;
}

void verifier_free(struct verifier *verifier)
{
    comparator_free(&verifier->comparator);
    free(verifier->expectations);
    verifier->expectations = NULL;
}

void verifier_revoke_passed(struct target *target, enum damage_kind kind)
{
    const struct generation_map *map = &target->generations;
    uint64_t interval = target->stamp.interval;

    for (uint64_t first = map->touched.first, end; first < map->touched.end; first = end) {
        uint64_t offset = target->stamp.offset + first * interval;
        end = generation_map_run_end(map, first, map->touched.end);
        if (generation_map_get(map, first).generation)
            bad_ranges_add(&target->bad_ranges,
                           &(struct bad_range){.offset = offset,
                                               .length = (end - first) * interval,
                                               .kind = kind,
                                               .first_bad = offset,
                                               .meant_file = target->stamp.file,
                                               .meant_offset = offset});
    }
    generation_map_clear(&target->generations);
}

/* Whether `found` rather than `current` should say which run and file this is. In order: any stamp
 * beats none, the file's own name beats another, a newer run beats an older, and the very same path
 * beats another. */
static bool is_better_stamp(const struct stamp *found, const struct stamp *current,
                            uint64_t own_file)
{
    bool found_is_own = stamp_name(found->file) == stamp_name(own_file);
    bool current_is_own = stamp_name(current->file) == stamp_name(own_file);

    if (!current->run)
        return true;
    if (found_is_own != current_is_own)
        return found_is_own;
    if (found->run != current->run)
        return found->run > current->run;
    return found->file == own_file && current->file != own_file;
}

/* If the interval's stamp is a better one, takes the target's run and file from it and returns
 * true. */
static bool adopt_stamp(struct target *target, uint64_t offset, const uint8_t *data)
{
    struct stamp found, *current = &target->stamp;

    if (!contents_decode_stamp(&found, data) || found.offset != offset || !found.run ||
        !is_better_stamp(&found, current, target->id))
        return false;
    bool elsewhere =
        stamp_name(found.file) != stamp_name(current->file) || found.run == current->run;
    verifier_revoke_passed(target, elsewhere ? DAMAGE_MISPLACED : DAMAGE_STALE);
    current->run = found.run;
    current->file = found.file;
    target->found_generation = 0;
    target->found_interval = found.interval;
    target->mismatched = !pattern_matches(target->pattern, &found);
    if (!target->mismatched)
        current->format = found.format;
    return true;
}

void verifier_identify(struct target *target, uint64_t offset, const uint8_t *data, uint64_t length)
{
    uint64_t step = target->stamp.interval % STAMP_SECTOR ? target->stamp.interval : STAMP_SECTOR;

    for (uint64_t at = 0; at + STAMP_SIZE <= length; at += step) {
        struct stamp found;
        adopt_stamp(target, offset + at, data + at);
        if (contents_decode_stamp(&found, data + at) && found.run == target->stamp.run)
            target->found_generation = MAX(target->found_generation, found.generation);
    }
}

void verifier_expect_loops(struct target *target, uint64_t loops)
{
    if (target->found_generation >= loops)
        target->stamp.generation = loops;
    else if (target->found_generation > 0)
        log_line("%s shows %" PRIu64 " of %" PRIu64
                 " loops; taking it that the writer was cut short, "
                 "which only --state could tell",
                 target->path, target->found_generation, loops);
}

static void dump(const struct target *target, uint64_t offset, const char *what,
                 const uint8_t *data)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.200s.%" PRIu64 ".%s", basename(target->path), offset, what);
    FILE *output = fopen(path, "we");
    bool written = false;
    if (output) {
        written = fwrite(data, target->stamp.interval, 1, output) == 1;
        if (fclose(output) != 0)
            written = false;
    }
    if (!written)
        log_line("cannot dump to %s: %s", path, strerror(errno));
}

static void add_bad_range(struct target *target, const struct bad_range *range)
{
    bool unsynced =
        target->basis == TARGET_OWN_WRITES &&
        !generation_map_get(&target->generations, target_span(target, range->offset, 0).first)
             .synced;

    bad_ranges_add(unsynced ? &target->pending_ranges : &target->bad_ranges, range);
    target->pending_bytes += unsynced ? range->length : 0;
}

/* For an interval that failed compare_quickly. */
static enum compare_result diagnose(struct verifier *verifier, struct target *target, size_t count,
                                    const uint8_t *data)
{
    uint64_t offset = verifier->expectations->stamp.offset;
    struct bad_range range;

    if (target->basis == TARGET_STAMPS) {
        if (adopt_stamp(target, offset, data))
            target_expectations(target, offset, verifier->expectations);
        if (target->mismatched)
            return COMPARE_OLD;
    }
    enum compare_result result =
        compare_sectors(&verifier->comparator, data, verifier->expectations, count, &range);
    if (result != COMPARE_BAD)
        return result;
    if (!target->stamp.run && target->basis == TARGET_STAMPS)
        range.bits = 0;
    add_bad_range(target, &range);
    if (verifier->dump && verifier->dumps < MAX_DUMPS) {
        verifier->dumps++;
        dump(target, offset, "received", data);
        dump(target, offset, "expected", verifier->comparator.expected);
    }
    return COMPARE_BAD;
}

/* `data` is NULL if the file ends before the interval does. */
static enum compare_result check_interval(struct verifier *verifier, struct target *target,
                                          uint64_t offset, const uint8_t *data)
{
    const struct expectation *expectations = verifier->expectations;
    size_t count = target_expectations(target, offset, verifier->expectations);

    if (count == 0 || (!data && expectations[count - 1].rule == COMPARE_OPTIONAL))
        return COMPARE_OLD;
    if (!data) {
        add_bad_range(target, &(struct bad_range){.offset = offset,
                                                  .length = target->stamp.interval,
                                                  .kind = DAMAGE_MISSING,
                                                  .first_bad = offset});
        return COMPARE_BAD;
    }
    /* The last expectation is what was durable, and so the likeliest. */
    size_t left = count;
    while (left > 0 && !compare_quickly(&verifier->comparator, data, &expectations[left - 1]))
        left--;
    enum compare_result result = left > 0 ? COMPARE_GOOD : diagnose(verifier, target, count, data);
    if (target->basis == TARGET_STAMPS && result != COMPARE_BAD)
        generation_map_note_write(&target->generations,
                                  target_span(target, offset, target->stamp.interval), 1);
    return result;
}

void verifier_check(struct verifier *verifier, struct target *target, uint64_t offset,
                    uint64_t length, const uint8_t *data, uint64_t present)
{
    uint64_t interval = target->stamp.interval;

    for (uint64_t at = 0; at < length; at += interval) {
        const uint8_t *whole = at + interval <= present ? data + at : NULL;
        enum compare_result result = check_interval(verifier, target, offset + at, whole);
        if (result == COMPARE_BAD)
            timeline_mark(verifier->timeline, TIMELINE_BAD_DATA);
        if (result == COMPARE_OLD)
            verifier->unchecked_bytes += interval;
        else
            verifier->checked_bytes += interval;
    }
}

void verifier_confirm_pending(struct target *target)
{
    bad_ranges_move(&target->bad_ranges, &target->pending_ranges);
    target->pending_bytes = 0;
}

void verifier_drop_pending(struct verifier *verifier, struct target *target)
{
    verifier->checked_bytes -= target->pending_bytes;
    verifier->unchecked_bytes += target->pending_bytes;
    bad_ranges_free(&target->pending_ranges);
    target->pending_bytes = 0;
}

void verifier_blame_memory(struct target *target, const struct pool *pool, bool pattern_corrupt)
{
    for (size_t i = 0; i < target->bad_ranges.count; i++) {
        struct bad_range *range = &target->bad_ranges.items[i];
        uint32_t place = (uint32_t)(range->first_bad % target->stamp.interval);
        if (range->kind == DAMAGE_CORRUPT && (pool_is_corrupt_at(pool, place) || pattern_corrupt))
            range->kind = DAMAGE_MEMORY;
    }
}
