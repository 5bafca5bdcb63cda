#include "common/busypoll.h"

#include "common/base.h"

#include <sched.h>
#include <stdbool.h>

#define TIME_SLICE MILLISECOND /* about the least that a busy program is given */
#define LONGEST_RESPITE SECOND

enum {
    FULL_CREDIT = 4,
    RESPITE_GROWTH = 4,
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
        bool again = before - busypoll->respite_end < TOLERABLE_SHARE * lost;
        busypoll->respite = MIN(again ? RESPITE_GROWTH * busypoll->respite : lost, LONGEST_RESPITE);
        busypoll->respite_end = now + busypoll->respite;
    }
    return now;
}

int busypoll_run_once(struct busypoll *busypoll, struct event_base *base)
{
    uint64_t now = clock_now();
    uint64_t end = now + busypoll->length;

    has_run_callbacks(base);
    for (; busypoll->credit > 0 && now < end && now >= busypoll->respite_end;
         now = yield(busypoll)) {
        int result = event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        if (result != 0 || has_run_callbacks(base)) {
            busypoll->credit = FULL_CREDIT;
            return result;
        }
    }
    int result = event_base_loop(base, EVLOOP_ONCE);
    if (clock_now() < end)
        busypoll->credit = FULL_CREDIT;
    else if (busypoll->credit > 0)
        busypoll->credit--;
    return result;
}
