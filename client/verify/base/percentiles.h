/* The value of fio's percentile_list, such as "99:99.999". Any thread; nothing is kept. */
#pragma once

#include <stddef.h>

enum {
    PERCENTILES_MAX = 20
};

struct percentiles {
    size_t count;
    double shares[PERCENTILES_MAX]; /* above 0, and at most 100 */
};

/* NULL is the empty list. Returns 0, or -EINVAL and the shares before the bad one. */
int percentiles_parse(struct percentiles *percentiles, const char *text);
