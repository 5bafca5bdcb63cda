/* Checks the blocks that a worker has read, interval by interval, and records the damage in their
 * targets.
 *
 * With TARGET_STAMPS, only the stamps say which run wrote a file. The newest run that wrote under
 * the file's own name counts. If a stamp of a newer run turns up late, the intervals that passed
 * before it become bad ranges.
 *
 * A verifier belongs to its worker's thread. Targets and data are borrowed for a call. */
#pragma once

#include "client/verify/check/target.h"
#include "client/verify/engine/pool.h"
#include "client/verify/measure/timeline.h"

struct verifier {
    struct comparator comparator;
    struct timeline *timeline;        /* borrowed, or NULL; gets a mark for each bad interval */
    struct expectation *expectations; /* of the interval that is being checked */
    bool dump;
    unsigned dumps;
    uint64_t checked_bytes;
    uint64_t unchecked_bytes; /* unknown, never written, or old and allowed to be */
};

/* For targets with at most `most_records` each. Returns 0 or -ENOMEM. Call verifier_free either
 * way; it leaves the counts. */
int verifier_init(struct verifier *verifier, size_t interval, size_t most_records);
void verifier_free(struct verifier *verifier);

/* For TARGET_STAMPS: learns the run from a block's stamps, without checking the block. */
void verifier_identify(struct target *target, uint64_t offset, const uint8_t *data,
                       uint64_t length);
/* After verifier_identify, for a job that wrote every interval in each of its loops: if a sample
 * showed the last loop, no earlier generation will pass. */
void verifier_expect_loops(struct target *target, uint64_t loops);
/* Checks a block, of which only the first `present` bytes could be read before the end of the
 * file. */
void verifier_check(struct verifier *verifier, struct target *target, uint64_t offset,
                    uint64_t length, const uint8_t *data, uint64_t present);

/* Turns all intervals that have passed so far into bad ranges of this kind. */
void verifier_revoke_passed(struct target *target, enum damage_kind kind);
/* Damage in unsynced writes waits in target.pending_ranges for the next sync. If that succeeds,
 * confirm it as bad data. If it fails, the write error explains the damage: drop it, and it counts
 * as not checked. */
void verifier_confirm_pending(struct target *target);
void verifier_drop_pending(struct verifier *verifier, struct target *target);
/* Changes DAMAGE_CORRUPT to DAMAGE_MEMORY where the worker's own buffers or pattern were
 * corrupt. */
void verifier_blame_memory(struct target *target, const struct pool *pool, bool pattern_corrupt);
