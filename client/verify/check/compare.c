#include "client/verify/check/compare.h"

#include "common/base.h"

#include <stdlib.h>
#include <string.h>

/* A header that differs from the expected one in at most this many bits is ours and damaged. Data
 * from before the run does not come so close by chance. */
enum {
    NEAR_MISS_BITS = 16
};

/* From best to worst. An interval takes its kind from its worst sector. */
enum sector_kind {
    GOOD,
    OLD,
    ZEROS,
    STALE,
    MISPLACED,
    CORRUPT
};

/* What a sector's stamp or tag says. */
struct sector_header {
    bool readable;
    bool same_run; /* a tag can show this only if the path was the same too */
    bool misplaced;
    struct stamp_tag tag;
    uint64_t file, generation;
};

struct comparison {
    const uint8_t *data;
    const uint8_t *expected;
    struct stamp stamp;
    enum compare_rule rule;
    uint64_t least; /* the oldest generation that passes */
};

int comparator_init(struct comparator *comparator, const struct pattern *pattern)
{
    *comparator = (struct comparator){pattern, malloc(pattern->interval)};
    if (!comparator->expected)
        return -ENOMEM;
    memcpy(comparator->expected, pattern->bytes, pattern->interval);
    return 0;
}

void comparator_free(struct comparator *comparator)
{
    free(comparator->expected);
    comparator->expected = NULL;
}

bool compare_quickly(struct comparator *comparator, const uint8_t *data, const struct stamp *stamp,
                     enum compare_rule rule)
{
    struct stamp wanted = *stamp;

    if (rule != COMPARE_EXACT)
        wanted.generation = MAX(stamp->generation, stamp_peek_generation(data));
    stamp_apply(comparator->expected, wanted.interval, &wanted);
    return memcmp(data, comparator->expected, wanted.interval) == 0;
}

static struct sector_header read_header(const uint8_t *data, size_t at, const struct stamp *ours)
{
    struct sector_header header = {.readable = true};
    struct stamp stamp;

    if (stamp_decode(&stamp, data + at)) {
        header.tag = stamp_tag_of(&stamp);
        header.file = stamp.file;
        header.generation = stamp.generation;
        header.same_run = stamp.run == ours->run;
        header.misplaced = header.same_run && stamp.file != ours->file;
    } else if (stamp_decode_tag(&header.tag, data + at)) {
        /* A tag has the low 32 bits, so take the nearest generation that ends in them. */
        int32_t ahead = (int32_t)(header.tag.generation - (uint32_t)ours->generation);
        header.generation = ours->generation + (uint64_t)MAX(ahead, -(int64_t)ours->generation);
        header.file = (uint64_t)header.tag.name << 32;
        header.same_run = header.tag.writer == stamp_tag_of(ours).writer;
    } else {
        return (struct sector_header){0};
    }
    header.misplaced |=
        header.tag.offset != ours->offset + at || header.tag.name != stamp_name(ours->file);
    return header;
}

/* The newest generation that a sector in its right place claims, and no less than the stamp's. */
static uint64_t newest_generation(const uint8_t *data, struct stamp stamp)
{
    for (size_t at = 0; at < stamp.interval; at += STAMP_SECTOR) {
        struct sector_header header = read_header(data, at, &stamp);
        if (header.same_run && !header.misplaced && header.generation <= INT64_MAX)
            stamp.generation = MAX(stamp.generation, header.generation);
    }
    return stamp.generation;
}

/* Adds the bits that differ to the range, which keeps the first such byte. Returns how many. */
static uint64_t count_bits(const struct comparison *comparison, size_t from, size_t to,
                           struct bad_range *range)
{
    uint64_t before = range->bits;

    for (size_t at = from; at < to; at++) {
        unsigned flipped = comparison->data[at] ^ comparison->expected[at];
        if (flipped && range->bits == 0) {
            range->first_bad = comparison->stamp.offset + at;
            range->expected_byte = comparison->expected[at];
            range->found_byte = comparison->data[at];
        }
        range->bits += (unsigned)__builtin_popcount(flipped);
    }
    return range->bits - before;
}

static bool is_zeros(const uint8_t *sector)
{
    return sector[0] == 0 && memcmp(sector, sector + 1, STAMP_SECTOR - 1) == 0;
}

/* `range` starts zeroed, and gets the details. */
static enum sector_kind compare_sector(const struct comparison *comparison, size_t at,
                                       struct bad_range *range)
{
    struct sector_header header = read_header(comparison->data, at, &comparison->stamp);
    bool optional = comparison->rule == COMPARE_OPTIONAL;
    size_t body = at + stamp_size_at(at);

    range->first_bad = comparison->stamp.offset + at;
    if (is_zeros(comparison->data + at))
        return optional ? OLD : ZEROS;
    if (!header.readable) {
        if (count_bits(comparison, at, body, range) > NEAR_MISS_BITS && optional)
            return OLD;
        count_bits(comparison, body, at + STAMP_SECTOR, range);
        return CORRUPT;
    }
    if (optional && !header.same_run)
        return OLD;
    if (header.misplaced) {
        range->meant_file = header.file;
        range->meant_offset = header.tag.offset;
        return MISPLACED;
    }
    if (!header.same_run)
        return STALE;
    if (header.generation < comparison->least || header.generation > comparison->stamp.generation) {
        range->expected_generation = comparison->least;
        range->found_generation = header.generation;
        return STALE;
    }
    /* Only a sector of an older, permitted generation may differ in its stamp or tag. */
    size_t from = header.generation == comparison->stamp.generation ? at : body;
    return count_bits(comparison, from, at + STAMP_SECTOR, range) ? CORRUPT : GOOD;
}

enum compare_result compare_sectors(struct comparator *comparator, const uint8_t *data,
                                    const struct stamp *stamp, enum compare_rule rule,
                                    struct bad_range *range)
{
    static const enum damage_kind kinds[] = {[ZEROS] = DAMAGE_ZEROS,
                                             [STALE] = DAMAGE_STALE,
                                             [MISPLACED] = DAMAGE_MISPLACED,
                                             [CORRUPT] = DAMAGE_CORRUPT};
    struct comparison comparison = {data, comparator->expected, *stamp, rule, stamp->generation};
    enum sector_kind worst = GOOD, previous = GOOD;
    unsigned edges = 0; /* between a good sector and a bad one */

    if (rule != COMPARE_EXACT)
        comparison.stamp.generation = newest_generation(data, *stamp);
    if (rule == COMPARE_WHOLE)
        comparison.least = comparison.stamp.generation;
    /* Build the expected data again, in case compare_quickly failed because our own copy was
     * corrupt. */
    memcpy(comparator->expected, comparator->pattern->bytes, stamp->interval);
    stamp_apply(comparator->expected, stamp->interval, &comparison.stamp);

    for (size_t at = 0; at < stamp->interval; at += STAMP_SECTOR) {
        struct bad_range details = {0};
        enum sector_kind kind = compare_sector(&comparison, at, &details);
        edges += at > 0 && (kind == GOOD) != (previous == GOOD);
        previous = kind;
        if (kind > worst) {
            worst = kind;
            *range = details;
        } else if (kind == CORRUPT) {
            range->bits += details.bits;
        }
    }
    if (worst <= OLD)
        return worst == GOOD ? COMPARE_GOOD : COMPARE_OLD;
    range->offset = stamp->offset;
    range->length = stamp->interval;
    range->kind = worst == STALE && edges == 1 ? DAMAGE_TORN : kinds[worst];
    return COMPARE_BAD;
}
