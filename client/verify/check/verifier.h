/* Checks the blocks that a job has read, and collects the findings in their targets.
 *
 * Where only the stamps can say which run a file is from, the newest run that wrote under the
 * file's own name counts. If one turns up late, what has passed until then is called back.
 * A checker belongs to its job's thread. */
#pragma once

#include "client/verify/check/target.h"
#include "client/verify/engine/pool.h"

struct verifier {
    struct comparator comparator;
    bool dump;
    unsigned dumps;
    uint64_t checked_bytes;
    uint64_t unchecked_bytes; /* unknown, never written, or old and allowed to be */
};

/* Learns the run from a block, without checking it. */
void verifier_identify(struct target *target, uint64_t offset, const uint8_t *data,
                       uint64_t length);
/* Afterwards, for a job that wrote every interval in each of its loops: if the last loop was
 * reached, no earlier one will pass. */
void verifier_expect_loops(struct target *target, uint64_t loops);
/* `present` of the block's bytes were there to read. */
void verifier_check(struct verifier *verifier, struct target *target, uint64_t offset,
                    uint64_t length, const uint8_t *data, uint64_t present);

/* Whether the file was written with another pattern or interval, so that nothing can be checked. */
bool verifier_is_mismatched(const struct target *target);
/* Turns all that has passed so far into findings, stale or misplaced. */
void verifier_revoke_passed(struct target *target, enum damage_kind kind);
/* Damage in unsynced writes waits for one of these. What is dropped counts as not checked. */
void verifier_confirm_pending(struct target *target);
void verifier_drop_pending(struct verifier *verifier, struct target *target);
/* Blames memory for the corruption that a spoiled pool explains. */
void verifier_blame_memory(struct target *target, const struct pool *pool, bool pattern_corrupt);
