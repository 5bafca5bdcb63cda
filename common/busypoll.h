/* Busy polling for a libevent loop. While events come quickly, it polls for the next one for a
 * moment before it sleeps in epoll_wait(2), since waking a sleeping CPU can cost more than a
 * request does. It calls sched_yield(2) between polls, and backs off when other programs want the
 * CPU.
 *
 * A busypoll belongs to its loop's thread, and borrows the event base only during a call. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

enum {
    BUSYPOLL_DEFAULT_MICROSECONDS = 200,
    BUSYPOLL_MAX_MICROSECONDS = 10000,
};

struct busypoll {
    uint64_t length; /* how long to poll, in nanoseconds; 0 never polls */

    /* Private, and zero at first. */
    unsigned misses_left; /* how many more times polling may find nothing before it stops */
    uint64_t backoff;     /* the length of the latest back-off */
    uint64_t backoff_end; /* by clock_now(): no polling until then */
};

/* As event_base_loop with EVLOOP_ONCE. */
int busypoll_run_once(struct busypoll *busypoll, struct event_base *base);
