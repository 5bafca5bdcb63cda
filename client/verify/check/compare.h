/* Compares one interval with what it should hold, and names the damage. Does no I/O.
 *
 * A judge belongs to one thread and borrows its pattern. */
#pragma once

#include "client/verify/check/bad_ranges.h"
#include "client/verify/format/pattern.h"
#include "client/verify/format/stamp.h"

/* Which generations may be there. */
enum judge_rule {
    JUDGE_EXACT,    /* the stamp's: this process wrote it */
    JUDGE_WHOLE,    /* any, but the same in every sector */
    JUDGE_AT_LEAST, /* the stamp's or later, sector by sector: a crash may have cut a write */
    JUDGE_OPTIONAL, /* any, or what was there before the run: nothing was ever synced */
};

enum judge_verdict {
    JUDGE_GOOD,
    JUDGE_OLD, /* allowed by JUDGE_OPTIONAL, but not ours to check */
    JUDGE_BAD,
};

struct judge {
    const struct pattern *pattern;
    uint8_t *expected; /* after JUDGE_BAD, what the interval should have held */
};

/* Returns 0 or -ENOMEM. */
int judge_init(struct judge *judge, const struct pattern *pattern);
void judge_free(struct judge *judge);

/* The quick test that nearly every interval passes. If it fails, ask judge_examine. */
bool judge_matches(struct judge *judge, const uint8_t *data, const struct stamp *stamp,
                   enum judge_rule rule);
/* Fills in `finding` for JUDGE_BAD. */
enum judge_verdict judge_examine(struct judge *judge, const uint8_t *data,
                                 const struct stamp *stamp, enum judge_rule rule,
                                 struct finding *finding);
