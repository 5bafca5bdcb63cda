/* Sizes and times as fio spells them. They differ from common/value.h: a number may be hexadecimal,
 * and k is 1024 while ki is 1000. Each parser returns 0, -EINVAL or -ERANGE. Any thread. */
#pragma once

#include <stdint.h>

/* Also takes a sum in parentheses: see arithmetic.h. */
int units_parse_size(const char *text, uint64_t *bytes);
/* Seconds, unless a suffix says otherwise. */
int units_parse_time(const char *text, uint64_t *nanoseconds);
/* The same, with another length in nanoseconds for a number without a suffix. */
int units_parse_time_in(const char *text, uint64_t unit, uint64_t *nanoseconds);

/* For people. Returned by value, so that several fit in one call of printf. */
struct units_text {
    char text[32];
};

struct units_text units_bytes(double bytes);
struct units_text units_time(double nanoseconds);
