/* The one source of repeatable randomness: a pure function, for any thread. */
#pragma once

#include <stdint.h>

/* Output number `index`, from 0, of SplitMix64 started at `seed`. */
static inline uint64_t mix(uint64_t seed, uint64_t index)
{
    uint64_t value = seed + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

/* A number from 0 up to but not including 1, from 64 random bits. */
static inline double mix_fraction(uint64_t random)
{
    return (double)(random >> 11) * 0x1p-53;
}
