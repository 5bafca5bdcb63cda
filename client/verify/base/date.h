/* The time of day, for reports and logs. Any thread. */
#pragma once

#include "common/base.h"

/* Since 1970. */
static inline uint64_t date_in_microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / MICROSECOND;
}

static inline uint64_t date_in_milliseconds(void)
{
    return date_in_microseconds() / 1000;
}
