/* Hashes that are the same on every machine and in every release, since inode numbers are made from
 * them. Not for input that is chosen to collide. Pure functions, for any thread. */
#pragma once

#include <stdint.h>

/* MurmurHash3's finalizer: one-to-one, and 0 stays 0. */
static inline uint64_t hash_number(uint64_t value)
{
    value = (value ^ value >> 33) * UINT64_C(0xff51afd7ed558ccd);
    value = (value ^ value >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return value ^ value >> 33;
}

static inline uint64_t hash_text(uint64_t seed, const char *text)
{
    for (; *text; text++)
        seed = hash_number(seed + (unsigned char)*text);
    return seed;
}
