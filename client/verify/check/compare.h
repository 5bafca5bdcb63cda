/* Compares one interval with what it should hold, and names the damage. Does no I/O.
 *
 * A judge belongs to one thread and borrows its pattern. */
#pragma once

#include "client/verify/check/bad_ranges.h"
#include "client/verify/format/pattern.h"
#include "client/verify/format/stamp.h"

/* Which generations may be there. */
enum compare_rule {
    COMPARE_EXACT,    /* the stamp's: this process wrote it */
    COMPARE_WHOLE,    /* any, but the same in every sector */
    COMPARE_AT_LEAST, /* the stamp's or later, sector by sector: a crash may have cut a write */
    COMPARE_OPTIONAL, /* any, or what was there before the run: nothing was ever synced */
};

enum compare_result {
    COMPARE_GOOD,
    COMPARE_OLD, /* allowed by COMPARE_OPTIONAL, but not ours to check */
    COMPARE_BAD,
};

struct comparator {
    const struct pattern *pattern;
    uint8_t *expected; /* after COMPARE_BAD, what the interval should have held */
};

/* Returns 0 or -ENOMEM. */
int comparator_init(struct comparator *comparator, const struct pattern *pattern);
void comparator_free(struct comparator *comparator);

/* The quick test that nearly every interval passes. If it fails, ask compare_sectors. */
bool compare_quickly(struct comparator *comparator, const uint8_t *data, const struct stamp *stamp,
                     enum compare_rule rule);
/* Fills in `finding` for COMPARE_BAD. */
enum compare_result compare_sectors(struct comparator *comparator, const uint8_t *data,
                                    const struct stamp *stamp, enum compare_rule rule,
                                    struct bad_range *range);
