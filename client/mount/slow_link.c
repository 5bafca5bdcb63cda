#include "client/mount/slow_link.h"

#include "common/base.h"

#include <unistd.h>

#define SLOW MILLISECOND
#define SURELY_SLOW (30 * MILLISECOND) /* many of the scheduler's time slices */
#define LONGEST_CHECK (500 * MILLISECOND)

enum {
    STEADY_TRIPS = 8,
    /* A server that is busy-polling yields to other programs, but a sleeping one preempts them. */
    PAUSE_MICROSECONDS = 1000,
};

/* A link delays every trip alike. A busy machine delays them at random, and now and then not at
 * all. So the quickest trip counts, once enough others have come close to it. */
bool slow_link_detect(struct session *session)
{
    uint64_t deadline = clock_now() + LONGEST_CHECK;
    unsigned steady = 0;

    while (session->least_round_trip > SLOW && session->least_round_trip < SURELY_SLOW &&
           steady < STEADY_TRIPS && clock_now() < deadline) {
        uint64_t least = session->least_round_trip;
        usleep(PAUSE_MICROSECONDS);
        uint64_t start = clock_now();
        if (session_ping(session) != 0)
            return false;
        uint64_t trip = clock_now() - start;
        if (trip < least - least / 4)
            steady = 0;
        else if (trip < least + least / 4)
            steady++;
    }
    return session->least_round_trip > SLOW;
}
