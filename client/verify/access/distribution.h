/* Random places by one of the laws of random_distribution. Nothing is worked out in advance, so a
 * range of any size costs no time or memory.
 *
 * A pure function, for any thread. */
#pragma once

#include "client/verify/config/job_parts.h"

/* Evenly spaced places at which a block may start. */
struct distribution_places {
    uint64_t count; /* at least 1 */
    uint64_t spacing;
    uint64_t key; /* chooses which of them are popular */
};

/* The index of a place. `random` is 64 fresh random bits. */
uint64_t distribution_draw(const struct job_distribution *distribution,
                           const struct distribution_places *places, uint64_t random);
