/* Compares a unit of data with what it should hold, and classifies the damage. Does no I/O. A unit
 * is an interval or, where runs with several intervals have written a file, a part of one.
 *
 * A comparator belongs to its worker's thread. */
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

/* What one run should have left in a unit. */
struct expectation {
    const struct pattern *pattern;
    struct stamp stamp; /* with the unit's offset */
    enum compare_rule rule;
};

enum compare_result {
    COMPARE_GOOD,
    COMPARE_OLD, /* data from before the run, which COMPARE_OPTIONAL allows */
    COMPARE_BAD,
};

struct comparator {
    size_t unit;
    uint8_t *expected; /* after COMPARE_BAD, what the unit should have held */

    /* Private. */
    const struct pattern *held; /* `expected` is a whole interval of this in format 1, or NULL */
    bool *pieces;
};

/* Returns 0 or -ENOMEM. Call comparator_free either way. */
int comparator_init(struct comparator *comparator, size_t unit);
void comparator_free(struct comparator *comparator);

/* One memcmp, which nearly every unit passes. If it returns false, call compare_sectors. */
bool compare_quickly(struct comparator *comparator, const uint8_t *data,
                     const struct expectation *expectation);
/* Looks at each sector. There is an expectation for each run that may have written there, newest
 * first, and all but the last are COMPARE_OPTIONAL. Fills in `range` for COMPARE_BAD. */
enum compare_result compare_sectors(struct comparator *comparator, const uint8_t *data,
                                    const struct expectation expectations[], size_t count,
                                    struct bad_range *range);
