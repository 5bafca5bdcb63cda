#include "common/busypoll.h"

#include "common/base.h"

#include <sched.h>
#include <stdbool.h>

/* About the shortest turn that the scheduler gives a busy program. */
#define TIME_SLICE MILLISECOND
#define MAX_BACKOFF SECOND

enum {
    MAX_MISSES = 4,
    BACKOFF_GROWTH = 4,
    TOLERABLE_SHARE = 16, /* back off further if yields lose more than 1/16 of the time */
};

/* Whether any event has been active since the last call, which clears libevent's counter. */
static bool has_run_callbacks(struct event_base *base)
{
    return event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, true) > 0;
}

/* Yields the CPU, and returns the time. A thread that yields to a busy program waits out that
 * program's time slice, while a sleeping one would preempt it on waking. So a slow yield starts a
 * back-off, which grows for as long as that keeps happening. */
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

    /* The counter rises only when an event becomes active, so it would miss these. */
    if (event_base_get_num_events(base, EVENT_BASE_COUNT_ACTIVE) > 0)
        return event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    has_run_callbacks(base); /* clears the counter */
    for (; busypoll->misses_left > 0 && now < end && now >= busypoll->backoff_end;
         now = yield(busypoll)) {
        int result = event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        bool found = has_run_callbacks(base);
        if (result != 0 || found) {
            busypoll->misses_left = MAX_MISSES;
            return result;
        }
    }
    int result = event_base_loop(base, EVLOOP_ONCE);
    /* An event that polling would have caught turns polling on again. */
    if (clock_now() < end)
        busypoll->misses_left = MAX_MISSES;
    else if (busypoll->misses_left > 0)
        busypoll->misses_left--;
    return result;
}
