#include "common/busypoll.h"

#include "common/base.h"
#include "t/unit/unit.h"

static void count(evutil_socket_t fd, short what, void *counter)
{
    (void)fd, (void)what;
    ++*(int *)counter;
}

/* The caller may have work to do for that callback, so the loop must not go on to sleep. */
START_TEST(returns_after_an_event_that_was_active_already)
{
    struct busypoll busypoll = {.length = 200 * MICROSECOND, .misses_left = (unsigned)_i};
    struct event_base *base = event_base_new();
    int early = 0;
    int late = 0;
    struct event *active = evtimer_new(base, count, &early);
    struct event *timer = evtimer_new(base, count, &late);

    evtimer_add(timer, &(struct timeval){.tv_sec = 3});
    event_active(active, EV_TIMEOUT, 0);
    ck_assert_int_eq(busypoll_run_once(&busypoll, base), 0);
    ck_assert_int_eq(early, 1);
    ck_assert_int_eq(late, 0);
    event_free(timer);
    event_free(active);
    event_base_free(base);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, returns_after_an_event_that_was_active_already, 0, 2);
}
