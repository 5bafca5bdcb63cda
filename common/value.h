/* Values of options, as people type them. Each parser takes the whole string, ignores letter case,
 * and returns 0, -EINVAL or -ERANGE. Any thread; nothing is kept. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A decimal number from 0 to `maximum`. */
int value_parse_number(const char *text, uint64_t maximum, uint64_t *number);

/* A decimal number of bytes, with an optional K, M, G, T or P (powers of 1024), then B or iB. */
int value_parse_size(const char *text, uint64_t *bytes);

/* yes, true, on or 1; no, false, off or 0. */
int value_parse_switch(const char *text, bool *on);
