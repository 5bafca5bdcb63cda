/* Small macros, units and the clock, for every module and any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */
#include <sys/time.h>
#include <time.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
#define EXIT_USAGE 2

/* Nanoseconds on the monotonic clock. */
static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timeval clock_timeval(uint64_t nanoseconds)
{
    return (struct timeval){(time_t)(nanoseconds / SECOND),
                            (suseconds_t)(nanoseconds % SECOND / MICROSECOND)};
}

/* For interfaces such as struct iovec, which lack const although they only read. */
static inline void *unconst(const void *pointer)
{
    return (void *)(uintptr_t)pointer;
}
