#include "client/verify/check/compare.h"

#include "client/verify/format/contents.h"
#include "common/base.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* In format 1, a header that differs from the expected one in at most this many bits is ours
     * and damaged. Data from before the run does not come so close by chance. */
    NEAR_MISS_BITS = 16,
    /* How many generations to try on data that has no readable header to name its own. */
    GUESSES = 8,
};

/* From best to worst. A unit takes its kind from its worst sector. */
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
    uint64_t file, offset, generation;
};

/* A unit, held against one run. */
struct comparison {
    struct comparator *comparator;
    const uint8_t *data;
    const struct expectation *expectation;
    uint64_t least, newest; /* the generations that pass */
};

int comparator_init(struct comparator *comparator, size_t unit)
{
    *comparator = (struct comparator){.unit = unit,
                                      .expected = malloc(unit),
                                      .pieces = calloc(unit / STAMP_SECTOR + 2, sizeof(bool))};
    return comparator->expected && comparator->pieces ? 0 : -ENOMEM;
}

void comparator_free(struct comparator *comparator)
{
    free(comparator->expected);
    free(comparator->pieces);
    *comparator = (struct comparator){0};
}

/* Where the unit starts in its interval. */
static size_t place_of(const struct comparator *comparator, const struct stamp *stamp)
{
    return comparator->unit == stamp->interval ? 0 : (size_t)(stamp->offset % stamp->interval);
}

static struct sector_header read_header(const uint8_t *data, size_t at, const struct stamp *ours)
{
    struct sector_header header = {.readable = true};
    struct stamp_tag tag;
    struct stamp stamp;

    if (contents_decode_stamp(&stamp, data + at)) {
        tag = stamp_tag_of(&stamp);
        header.file = stamp.file;
        header.same_run = stamp.run == ours->run;
        header.misplaced = header.same_run && stamp.file != ours->file;
    } else if (contents_decode_tag(&tag, data + at)) {
        if (tag.format == STAMP_FORMAT_1) {
            /* The tag has the low 32 bits, so take the nearest generation that ends in them. */
            int32_t ahead = (int32_t)(uint32_t)(tag.generation - ours->generation);
            tag.generation = ours->generation + (uint64_t)MAX(ahead, -(int64_t)ours->generation);
        }
        header.file = (uint64_t)tag.name << 32;
        header.same_run = tag.writer == stamp_tag_of(ours).writer;
    } else {
        return (struct sector_header){0};
    }
    header.offset = tag.offset;
    header.generation = tag.generation;
    header.misplaced |= tag.offset != ours->offset + at || tag.name != stamp_name(ours->file);
    return header;
}

bool compare_quickly(struct comparator *comparator, const uint8_t *data,
                     const struct expectation *expectation)
{
    const struct pattern *pattern = expectation->pattern;
    struct stamp wanted = expectation->stamp;
    size_t unit = comparator->unit, place = place_of(comparator, &wanted);
    bool reusable = wanted.format == STAMP_FORMAT_1 && unit == wanted.interval;

    if (expectation->rule != COMPARE_EXACT) {
        uint64_t claimed = place ? read_header(data, 0, &wanted).generation
                                 : contents_peek_generation(wanted.format, data);
        wanted.generation = MAX(wanted.generation, claimed);
    }
    if (reusable && comparator->held == pattern)
        contents_refresh(pattern, &wanted, place, comparator->expected, unit);
    else
        contents_fill(pattern, &wanted, place, comparator->expected, unit);
    comparator->held = reusable ? pattern : NULL;
    return memcmp(data, comparator->expected, unit) == 0;
}

/* Puts a generation into a part of the comparator's `expected`. */
static void expect(const struct comparison *comparison, size_t at, size_t length,
                   uint64_t generation)
{
    struct comparator *comparator = comparison->comparator;
    struct stamp stamp = comparison->expectation->stamp;
    size_t place = place_of(comparator, &stamp) + at;

    stamp.offset += at;
    stamp.generation = generation;
    contents_fill(comparison->expectation->pattern, &stamp, place, comparator->expected + at,
                  length);
}

/* The newest generation that passes is the newest that a sector in its right place claims. */
static struct comparison begin_comparison(struct comparator *comparator, const uint8_t *data,
                                          const struct expectation *expectation)
{
    struct stamp stamp = expectation->stamp;
    enum compare_rule rule = expectation->rule;

    for (size_t at = 0; rule != COMPARE_EXACT && at < comparator->unit;
         at += stamp_sector_length(comparator->unit, at)) {
        struct sector_header header = read_header(data, at, &stamp);
        if (header.same_run && !header.misplaced && header.generation <= INT64_MAX)
            stamp.generation = MAX(stamp.generation, header.generation);
    }
    uint64_t least = rule == COMPARE_WHOLE ? stamp.generation : expectation->stamp.generation;
    return (struct comparison){comparator, data, expectation, least, stamp.generation};
}

/* Adds the bits that differ to the range, which keeps the first such byte. Returns how many. */
static uint64_t count_bits(const struct comparison *comparison, size_t from, size_t to,
                           struct bad_range *range)
{
    const uint8_t *expected = comparison->comparator->expected;
    uint64_t before = range->bits;

    for (size_t at = from; at < to; at++) {
        unsigned flipped = comparison->data[at] ^ expected[at];
        if (flipped && range->bits == 0) {
            range->first_bad = comparison->expectation->stamp.offset + at;
            range->expected_byte = expected[at];
            range->found_byte = comparison->data[at];
        }
        range->bits += (unsigned)__builtin_popcount(flipped);
    }
    return range->bits - before;
}

/* In format 2 a single word is proof, except the first, which all stamps share. */
static bool shares_a_word(const struct comparison *comparison, size_t at, size_t length)
{
    for (size_t word = 1; word < length / 8; word++) {
        if (stamp_load(comparison->data + at, word) ==
            stamp_load(comparison->comparator->expected + at, word))
            return true;
    }
    return false;
}

/* Whether a sector with an unreadable header was written by this run. Leaves the generation that
 * it most likely had in `expected`. */
static bool is_near_miss(const struct comparison *comparison, size_t at, size_t length)
{
    const struct stamp *stamp = &comparison->expectation->stamp;

    if (stamp->format == STAMP_FORMAT_1) {
        size_t place = place_of(comparison->comparator, stamp) + at;
        size_t body = at + contents_header_size(STAMP_FORMAT_1, place);
        return count_bits(comparison, at, body, &(struct bad_range){0}) <= NEAR_MISS_BITS;
    }
    if (shares_a_word(comparison, at, length))
        return true;
    for (uint64_t i = 0; comparison->expectation->rule != COMPARE_EXACT && i <= GUESSES; i++) {
        expect(comparison, at, length, comparison->least + i);
        if (shares_a_word(comparison, at, length))
            return true;
    }
    expect(comparison, at, length, comparison->newest);
    return false;
}

/* `range` starts zeroed, and gets the details. */
static enum sector_kind compare_sector(const struct comparison *comparison, size_t at,
                                       struct bad_range *range)
{
    const struct stamp *stamp = &comparison->expectation->stamp;
    const uint8_t *sector = comparison->data + at;
    struct sector_header header = read_header(comparison->data, at, stamp);
    bool optional = comparison->expectation->rule == COMPARE_OPTIONAL;
    size_t length = stamp_sector_length(comparison->comparator->unit, at);

    expect(comparison, at, length, comparison->newest);
    range->first_bad = stamp->offset + at;
    if (sector[0] == 0 && memcmp(sector, sector + 1, length - 1) == 0)
        return optional ? OLD : ZEROS;
    if (!header.readable) {
        if (!is_near_miss(comparison, at, length) && optional)
            return OLD;
        count_bits(comparison, at, at + length, range);
        return CORRUPT;
    }
    if (optional && !header.same_run)
        return OLD;
    if (header.misplaced) {
        range->meant_file = header.file;
        range->meant_offset = header.offset;
        return MISPLACED;
    }
    if (!header.same_run)
        return STALE;
    if (header.generation < comparison->least || header.generation > comparison->newest) {
        range->expected_generation = comparison->least;
        range->found_generation = header.generation;
        return STALE;
    }
    if (header.generation != comparison->newest)
        expect(comparison, at, length, header.generation);
    return count_bits(comparison, at, at + length, range) ? CORRUPT : GOOD;
}

/* Marks the pieces of the unit, as the storage's 512-byte sectors cut it, that hold a generation.
 * Returns whether all are marked now. */
static bool mark_pieces(const struct comparison *comparison, uint64_t generation)
{
    struct comparator *comparator = comparison->comparator;
    uint64_t offset = comparison->expectation->stamp.offset;
    bool *marked = comparator->pieces, all = true;

    expect(comparison, 0, comparator->unit, generation);
    for (size_t at = 0, length; at < comparator->unit; at += length, marked++) {
        length = MIN(comparator->unit - at, STAMP_SECTOR - (size_t)((offset + at) % STAMP_SECTOR));
        *marked |= memcmp(comparison->data + at, comparator->expected + at, length) == 0;
        all &= *marked;
    }
    return all;
}

/* If an interval is no multiple of 512, a crash cuts a write in the middle of one of our sectors.
 * Returns whether that explains the data: each piece holds a generation that passes. */
static bool is_cut_write(struct comparator *comparator, const uint8_t *data,
                         const struct expectation expectations[], size_t count)
{
    memset(comparator->pieces, 0, comparator->unit / STAMP_SECTOR + 2);
    for (size_t i = 0; i < count; i++) {
        struct comparison comparison = begin_comparison(comparator, data, &expectations[i]);
        if (mark_pieces(&comparison, comparison.least))
            return true;
        /* From newest + 1, since the newest piece may have no header in it. */
        for (uint64_t age = 0; age < GUESSES && comparison.newest + 1 - age > comparison.least;
             age++) {
            if (mark_pieces(&comparison, comparison.newest + 1 - age))
                return true;
        }
    }
    return false;
}

/* Holds a sector that is older than the newest run against the runs before that. */
static enum sector_kind compare_with_older(const struct comparison *newest, size_t count, size_t at,
                                           struct bad_range *range)
{
    enum sector_kind kind = OLD;

    for (size_t i = 1; i < count && kind == OLD; i++) {
        struct comparison older =
            begin_comparison(newest->comparator, newest->data, newest->expectation + i);
        *range = (struct bad_range){0};
        kind = compare_sector(&older, at, range);
    }
    return kind;
}

enum compare_result compare_sectors(struct comparator *comparator, const uint8_t *data,
                                    const struct expectation expectations[], size_t count,
                                    struct bad_range *range)
{
    static const enum damage_kind kinds[] = {[ZEROS] = DAMAGE_ZEROS,
                                             [STALE] = DAMAGE_STALE,
                                             [MISPLACED] = DAMAGE_MISPLACED,
                                             [CORRUPT] = DAMAGE_CORRUPT};
    struct comparison comparison = begin_comparison(comparator, data, expectations);
    enum compare_rule rule = expectations[count - 1].rule;
    bool may_be_cut = comparator->unit % STAMP_SECTOR && rule >= COMPARE_AT_LEAST;
    enum sector_kind worst = GOOD, previous = GOOD;
    unsigned edges = 0; /* between a good sector and a bad one */

    comparator->held = NULL;
    if (may_be_cut && is_cut_write(comparator, data, expectations, count))
        return COMPARE_GOOD;
    if (may_be_cut && rule == COMPARE_OPTIONAL)
        return COMPARE_OLD;
    for (size_t at = 0; at < comparator->unit; at += stamp_sector_length(comparator->unit, at)) {
        struct bad_range details = {0};
        enum sector_kind kind = compare_sector(&comparison, at, &details);
        if (kind == OLD)
            kind = compare_with_older(&comparison, count, at, &details);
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
    range->offset = expectations->stamp.offset;
    range->length = comparator->unit;
    range->kind = worst == STALE && edges == 1 ? DAMAGE_TORN : kinds[worst];
    return COMPARE_BAD;
}
