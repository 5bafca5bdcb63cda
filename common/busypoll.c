#include "common/busypoll.h"

#include "common/base.h"

#include <sched.h>
#include <stdbool.h>

#define TIME_SLICE MILLISECOND /* about the least that a busy program is given */
#define MAX_BACKOFF SECOND

enum {
    MAX_MISSES = 4,
    BACKOFF_GROWTH = 4,
    TOLERABLE_SHARE = 16, /* one part in so many may be lost to others */
};

static bool has_run_callbacks(struct event_base *base)
{
    return event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, true) > 0;
}

/* A thread that yields to a busy program waits out its time slice, where a sleeping one would have
 * been let in at once. The respite grows for as long as that keeps happening. */
static uint64_t yield(struct busypoll *busypoll)
{
    uint64_t before = clock_now();

    sched_yield();
    uint64_t now = clock_now();
    uint64_t lost = now - before;
    if (lost > TIME_SLICE) {
        bool again = before - busypoll->backoff_end < TOLERABLE_SHARE * lost;
        busypoll->backoff = MIN(again ? BACKOFF_GROWTH * busypoll->backoff : lost, MAX_BACKOFF);
        busypoll->backoff_end = now + busypoll->backoff;
    }
    return now;
}

int busypoll_run_once(struct busypoll *busypoll, struct event_base *base)
{
    uint64_t now = clock_now();
    uint64_t end = now + busypoll->length;

    has_run_callbacks(base);
    for (; busypoll->misses_left > 0 && now < end && now >= busypoll->backoff_end;
         now = yield(busypoll)) {
        int result = event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        if (result != 0 || has_run_callbacks(base)) {
            busypoll->misses_left = MAX_MISSES;
            return result;
        }
    }
    int result = event_base_loop(base, EVLOOP_ONCE);
    if (clock_now() < end)
        busypoll->misses_left = MAX_MISSES;
    else if (busypoll->misses_left > 0)
        busypoll->misses_left--;
    return result;
}
