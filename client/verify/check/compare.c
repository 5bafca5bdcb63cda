#include "client/verify/check/compare.h"

#include "common/base.h"

#include <stdlib.h>
#include <string.h>

/* Data from before the run does not come this close to a stamp or tag by chance. */
enum {
    NEAR_MISS_BITS = 16
};

/* An interval takes its kind from its worst sector, which is the last here. */
enum sector_kind {
    GOOD,
    OLD,
    ZEROS,
    STALE,
    MISPLACED,
    CORRUPT
};

/* What a sector says of itself. */
struct claim {
    bool readable;
    bool same_run; /* through the same path */
    bool misplaced;
    struct stamp_tag tag;
    uint64_t file, generation;
};

struct examination {
    const uint8_t *data;
    const uint8_t *expected;
    struct stamp stamp;
    enum judge_rule rule;
    uint64_t least; /* the oldest generation that passes */
};

int judge_init(struct judge *judge, const struct pattern *pattern)
{
    *judge = (struct judge){pattern, malloc(pattern->interval)};
    if (!judge->expected)
        return -ENOMEM;
    memcpy(judge->expected, pattern->bytes, pattern->interval);
    return 0;
}

void judge_free(struct judge *judge)
{
    free(judge->expected);
    judge->expected = NULL;
}

bool judge_matches(struct judge *judge, const uint8_t *data, const struct stamp *stamp,
                   enum judge_rule rule)
{
    struct stamp wanted = *stamp;

    if (rule != JUDGE_EXACT)
        wanted.generation = MAX(stamp->generation, stamp_peek_generation(data));
    stamp_apply(judge->expected, wanted.interval, &wanted);
    return memcmp(data, judge->expected, wanted.interval) == 0;
}

static struct claim read_claim(const uint8_t *data, size_t at, const struct stamp *ours)
{
    struct claim claim = {.readable = true};
    struct stamp stamp;

    if (stamp_decode(&stamp, data + at)) {
        claim.tag = stamp_tag_of(&stamp);
        claim.file = stamp.file;
        claim.generation = stamp.generation;
        claim.same_run = stamp.run == ours->run;
        claim.misplaced = claim.same_run && stamp.file != ours->file;
    } else if (stamp_decode_tag(&claim.tag, data + at)) {
        /* A tag has the low 32 bits, so take the nearest generation that ends in them. */
        int32_t ahead = (int32_t)(claim.tag.generation - (uint32_t)ours->generation);
        claim.generation = ours->generation + (uint64_t)MAX(ahead, -(int64_t)ours->generation);
        claim.file = (uint64_t)claim.tag.name << 32;
        claim.same_run = claim.tag.writer == stamp_tag_of(ours).writer;
    } else {
        return (struct claim){0};
    }
    claim.misplaced |=
        claim.tag.offset != ours->offset + at || claim.tag.name != stamp_name(ours->file);
    return claim;
}

/* The newest generation that a sector in its right place claims, and no less than the stamp's. */
static uint64_t newest_generation(const uint8_t *data, struct stamp stamp)
{
    for (size_t at = 0; at < stamp.interval; at += STAMP_SECTOR) {
        struct claim claim = read_claim(data, at, &stamp);
        if (claim.same_run && !claim.misplaced && claim.generation <= INT64_MAX)
            stamp.generation = MAX(stamp.generation, claim.generation);
    }
    return stamp.generation;
}

/* Adds the bits that differ to the finding, which keeps the first such byte. Returns how many. */
static uint64_t count_bits(const struct examination *exam, size_t from, size_t to,
                           struct finding *finding)
{
    uint64_t before = finding->bits;

    for (size_t at = from; at < to; at++) {
        unsigned flipped = exam->data[at] ^ exam->expected[at];
        if (flipped && finding->bits == 0) {
            finding->first_bad = exam->stamp.offset + at;
            finding->expected_byte = exam->expected[at];
            finding->found_byte = exam->data[at];
        }
        finding->bits += (unsigned)__builtin_popcount(flipped);
    }
    return finding->bits - before;
}

static bool is_zeros(const uint8_t *sector)
{
    return sector[0] == 0 && memcmp(sector, sector + 1, STAMP_SECTOR - 1) == 0;
}

/* `finding` starts zeroed, and gets the details. */
static enum sector_kind examine_sector(const struct examination *exam, size_t at,
                                       struct finding *finding)
{
    struct claim claim = read_claim(exam->data, at, &exam->stamp);
    bool optional = exam->rule == JUDGE_OPTIONAL;
    size_t body = at + stamp_size_at(at);

    finding->first_bad = exam->stamp.offset + at;
    if (is_zeros(exam->data + at))
        return optional ? OLD : ZEROS;
    if (!claim.readable) {
        if (count_bits(exam, at, body, finding) > NEAR_MISS_BITS && optional)
            return OLD;
        count_bits(exam, body, at + STAMP_SECTOR, finding);
        return CORRUPT;
    }
    if (optional && !claim.same_run)
        return OLD;
    if (claim.misplaced) {
        finding->meant_file = claim.file;
        finding->meant_offset = claim.tag.offset;
        return MISPLACED;
    }
    if (!claim.same_run)
        return STALE;
    if (claim.generation < exam->least || claim.generation > exam->stamp.generation) {
        finding->expected_generation = exam->least;
        finding->found_generation = claim.generation;
        return STALE;
    }
    /* Only a sector of an older, permitted generation may differ in its stamp or tag. */
    size_t from = claim.generation == exam->stamp.generation ? at : body;
    return count_bits(exam, from, at + STAMP_SECTOR, finding) ? CORRUPT : GOOD;
}

enum judge_verdict judge_examine(struct judge *judge, const uint8_t *data,
                                 const struct stamp *stamp, enum judge_rule rule,
                                 struct finding *finding)
{
    static const enum finding_kind kinds[] = {[ZEROS] = FINDING_ZEROS,
                                              [STALE] = FINDING_STALE,
                                              [MISPLACED] = FINDING_MISPLACED,
                                              [CORRUPT] = FINDING_CORRUPT};
    struct examination exam = {data, judge->expected, *stamp, rule, stamp->generation};
    enum sector_kind worst = GOOD, previous = GOOD;
    unsigned edges = 0; /* between a good sector and a bad one */

    if (rule != JUDGE_EXACT)
        exam.stamp.generation = newest_generation(data, *stamp);
    if (rule == JUDGE_WHOLE)
        exam.least = exam.stamp.generation;
    /* Afresh, in case it was our own copy that failed the quick test. */
    memcpy(judge->expected, judge->pattern->bytes, stamp->interval);
    stamp_apply(judge->expected, stamp->interval, &exam.stamp);

    for (size_t at = 0; at < stamp->interval; at += STAMP_SECTOR) {
        struct finding details = {0};
        enum sector_kind kind = examine_sector(&exam, at, &details);
        edges += at > 0 && (kind == GOOD) != (previous == GOOD);
        previous = kind;
        if (kind > worst) {
            worst = kind;
            *finding = details;
        } else if (kind == CORRUPT) {
            finding->bits += details.bits;
        }
    }
    if (worst <= OLD)
        return worst == GOOD ? JUDGE_GOOD : JUDGE_OLD;
    finding->offset = stamp->offset;
    finding->length = stamp->interval;
    finding->kind = worst == STALE && edges == 1 ? FINDING_TORN : kinds[worst];
    return JUDGE_BAD;
}
