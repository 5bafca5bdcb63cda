/* One worker's part of one file: its name, its range, what it should hold, and the damage found in
 * it.
 *
 * A target belongs to its worker's thread. It owns its path, and borrows its records from the run's
 * state. */
#pragma once

#include "client/verify/check/compare.h"
#include "client/verify/config/job.h"
#include "client/verify/config/rank.h"
#include "client/verify/engine/engine.h"
#include "client/verify/format/state.h"

/* Where the expected contents come from. */
enum target_basis {
    TARGET_OWN_WRITES, /* `generations`, since this worker writes it */
    TARGET_WRITTEN,    /* `records` of earlier stages: no crash since, so all writes count */
    TARGET_DURABLE,    /* `records` from a state file: only synced writes count */
    TARGET_STAMPS,     /* only the stamps in the file itself */
};

struct target {
    char *path;
    bool numbered; /* the name has a number that this program added */
    struct engine_file file;
    bool open;
    bool dirty;      /* written since its last sync */
    bool shared;     /* another job of the stage works on the same bytes, or on later ones */
    bool outreached; /* by such a job, whose range ends later */
    bool extended;   /* layout_reserve has moved the end of the file to the end of the range */
    bool removed;

    enum target_basis basis;
    /* Of the first interval. With TARGET_STAMPS, `run` is 0 until a stamp has been seen, and
     * `generation` is the oldest that passes. */
    struct stamp stamp;
    uint64_t length;
    uint64_t found_generation;              /* the newest that was sampled */
    uint32_t found_pattern, found_interval; /* in the stamp that gave `run` */
    /* With TARGET_STAMPS it only marks the intervals that have passed, for
     * verifier_revoke_passed. */
    struct generation_map generations;
    struct state_record *record;   /* of this worker's writes, or NULL */
    struct state_record **records; /* of earlier writes to check against, oldest first */
    size_t record_count;

    struct bad_ranges bad_ranges;
    struct bad_ranges pending_ranges; /* see verifier_confirm_pending */
    uint64_t pending_bytes;           /* what they have added to the bytes checked */
};

struct target_expectation {
    struct stamp stamp;
    enum compare_rule rule;
};

/* Returns 0 or -ENOMEM. */
int target_find_records(struct target *target, struct state *state);
void target_free(struct target *target);

/* The newest of its records that holds an offset, or NULL. */
const struct state_record *target_record_at(const struct target *target, uint64_t offset);
/* False if the interval at `offset` cannot be checked. */
bool target_expects(const struct target *target, uint64_t offset,
                    struct target_expectation *expectation);

static inline uint64_t target_end(const struct target *target)
{
    return target->stamp.offset + target->length;
}

/* A range of the file as entries of the generation map. */
struct interval_span target_span(const struct target *target, uint64_t offset, uint64_t length);
