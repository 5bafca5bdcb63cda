/* One worker's part of one file: its name, its range, what it should hold, and the damage found in
 * it.
 *
 * A target belongs to its worker's thread. It owns its path, and borrows its records from the run's
 * state and its patterns from its worker. */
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
    uint64_t id;   /* stamp_file_id of the path; with TARGET_STAMPS, stamp.file may differ */
    bool numbered; /* the name has a number that this program added */
    struct engine_file file;
    uint64_t prefilled; /* what this worker has appended, which a share of the size leaves out */
    bool open;
    bool dirty;      /* written since its last sync */
    bool shared;     /* another job of the stage works on the same bytes, or on later ones */
    bool outreached; /* by such a job, whose range ends later */
    bool extended;   /* layout_reserve has moved the end of the file to the end of the range */
    bool removed;
    bool claimed; /* `claim` is an exclusive descriptor of the device: see guard.h */
    int claim;

    enum target_basis basis;
    /* Of the first interval. With TARGET_STAMPS, `run` is 0 until a stamp has been seen, and
     * `generation` is the oldest that passes. */
    struct stamp stamp;
    uint64_t length;
    const struct pattern *pattern;
    uint64_t found_generation; /* the newest that was sampled */
    uint32_t found_interval;   /* in the stamp that gave `run` */
    char *swapped_with; /* the path that its data was meant for, if that is no target; owned */
    bool mismatched;    /* that stamp has another pattern or interval, so nothing can be checked */
    /* With TARGET_STAMPS it only marks the intervals that have passed, for
     * verifier_revoke_passed. */
    struct generation_map generations;
    struct state_record *record;   /* of this worker's writes, or NULL */
    struct state_record **records; /* of earlier writes to check against, oldest first */
    size_t record_count;
    /* For each record in the range, its pattern; NULL if its intervals cannot be compared with the
     * target's. */
    const struct pattern **record_patterns;

    struct bad_ranges bad_ranges;
    struct bad_ranges pending_ranges; /* see verifier_confirm_pending */
    uint64_t pending_bytes;           /* what they have added to the bytes checked */
};

/* Returns 0 or -ENOMEM. */
int target_find_records(struct target *target, struct state *state);
void target_free(struct target *target);

/* The newest of its records that holds an offset, or NULL. */
const struct state_record *target_record_at(const struct target *target, uint64_t offset);
/* Whether one of its records has this interval. */
bool target_has_interval(const struct target *target, uint64_t interval);
/* The longest unit in which `record` can be checked together with the records that overlap it, or
 * with `all` of them. */
uint32_t target_common_interval(const struct target *target, const struct state_record *record,
                                bool all);
/* Whether each of the target's intervals is whole sectors of one of the record's. */
bool target_can_compare(const struct target *target, const struct state_record *record);
/* What the interval at `offset` should hold, in the form that compare_sectors takes. `list` has
 * room for one more than there are records. Returns the count, which is 0 if it cannot be checked.
 */
size_t target_expectations(const struct target *target, uint64_t offset, struct expectation list[]);

static inline bool target_can_check(const struct target *target, uint64_t offset)
{
    return target_expectations(target, offset, NULL) > 0;
}

/* Whether it cannot check some interval in which one of its records has durable data. */
bool target_skips_durable(const struct target *target);

static inline uint64_t target_end(const struct target *target)
{
    return target->stamp.offset + target->length;
}

/* A range of the file as entries of the generation map. */
struct interval_span target_span(const struct target *target, uint64_t offset, uint64_t length);
