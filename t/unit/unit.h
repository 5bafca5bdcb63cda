/* What the Check suites share: a main() that reports in TAP, and seeded random numbers. */
#pragma once

#include <check.h>
#include <stdint.h>

/* Each suite defines this. */
void unit_add_tests(TCase *tests);

/* The next number of the sequence that `state` was seeded with. */
uint64_t unit_random(uint64_t *state);
