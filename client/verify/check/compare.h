/* Compares one interval with what it should hold, and classifies the damage. Does no I/O.
 *
 * A comparator belongs to its worker's thread and borrows its pattern. */
#pragma once

#include "client/verify/check/bad_ranges.h"
#include "client/verify/format/pattern.h"
#include "client/verify/format/stamp.h"

/* Which generations pass. */
enum compare_rule {
    COMPARE_EXACT,    /* the stamp's: this process wrote it */
    COMPARE_WHOLE,    /* any, but the same in every sector */
    COMPARE_AT_LEAST, /* the stamp's or later, sector by sector: a crash may have cut a write */
    COMPARE_OPTIONAL, /* any, or what was there before the run: nothing was ever synced */
};

enum compare_result {
    COMPARE_GOOD,
    COMPARE_OLD, /* data from before the run, which COMPARE_OPTIONAL allows */
    COMPARE_BAD,
};

struct comparator {
    const struct pattern *pattern;
    uint8_t *expected; /* after COMPARE_BAD, what the interval should have held */
};

/* Returns 0 or -ENOMEM. */
int comparator_init(struct comparator *comparator, const struct pattern *pattern);
void comparator_free(struct comparator *comparator);

/* One memcmp, which nearly every interval passes. If it returns false, call compare_sectors. */
bool compare_quickly(struct comparator *comparator, const uint8_t *data, const struct stamp *stamp,
                     enum compare_rule rule);
/* Looks at each sector. Fills in `range` for COMPARE_BAD. */
enum compare_result compare_sectors(struct comparator *comparator, const uint8_t *data,
                                    const struct stamp *stamp, enum compare_rule rule,
                                    struct bad_range *range);
