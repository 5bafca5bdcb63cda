/* Waits for an event loop's next events, and stays awake for a moment if they have been coming
 * quickly: waking a sleeping CPU can cost more than a request does. It yields while it looks, and
 * gives up for a while when others want the CPU. It belongs to its loop's thread. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

enum {
    BUSYPOLL_DEFAULT_MICROSECONDS = 200,
    BUSYPOLL_MAX_MICROSECONDS = 10000,
};

struct busypoll {
    uint64_t length; /* in nanoseconds; 0 always sleeps at once */

    /* Private, and zero at first. */
    unsigned misses_left; /* how many more vigils may be in vain */
    uint64_t backoff, backoff_end;
};

/* As event_base_loop with EVLOOP_ONCE. */
int busypoll_run_once(struct busypoll *busypoll, struct event_base *base);
