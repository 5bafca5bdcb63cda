/* The windows, driven over simulated links by a sender that always has more to move. */
#include "client/rpc/window.h"

#include "t/unit/unit.h"

enum {
    MOST_CALLS = 4096,
};

struct flight {
    struct window_mark sent;
    size_t bytes;
    uint64_t answered;
};

/* A bottleneck with a queue before it, and a delay. */
struct link {
    uint64_t rate; /* bytes a second */
    uint64_t round_trip;
    struct windows windows;
    uint64_t now, busy_until;
    struct flight calls[MOST_CALLS];
    size_t first, end, in_flight;
};

static void link_open(struct link *link, uint64_t rate, uint64_t round_trip)
{
    *link = (struct link){.rate = rate, .round_trip = round_trip, .now = round_trip};
    windows_init(&link->windows);
    windows_note_reply(&link->windows, &(struct window_mark){0}, link->now);
}

static size_t window_of(const struct link *link)
{
    return windows_size(&link->windows, WINDOW_WRITES);
}

static void send_call(struct link *link, size_t bytes)
{
    link->busy_until = MAX(link->busy_until, link->now) + bytes * SECOND / link->rate;
    link->calls[link->end++ % MOST_CALLS] = (struct flight){
        windows_mark(&link->windows, link->now), bytes, link->busy_until + link->round_trip};
    link->in_flight += bytes;
}

static size_t take_reply(struct link *link)
{
    const struct flight *call = &link->calls[link->first++ % MOST_CALLS];

    link->now = MAX(link->now, call->answered);
    link->in_flight -= call->bytes;
    windows_note_reply(&link->windows, &call->sent, link->now);
    windows_note_data(&link->windows, WINDOW_WRITES, call->bytes, &call->sent, link->now);
    return call->bytes;
}

/* Keeps the window full for that long, and returns the bytes delivered. */
static uint64_t stream_for(struct link *link, uint64_t time)
{
    uint64_t delivered = 0;

    for (uint64_t end = link->now + time; link->now < end; delivered += take_reply(link)) {
        size_t piece = window_piece_size(window_of(link));
        while (link->in_flight + piece <= window_of(link))
            send_call(link, piece);
    }
    return delivered;
}

static const struct {
    uint64_t rate, round_trip;
} links[] = {
    {100 * KIB, 300 * MILLISECOND}, {MIB, 30 * MILLISECOND},        {12 * MIB, 10 * MILLISECOND},
    {12 * MIB, 600 * MILLISECOND},  {120 * MIB, 200 * MICROSECOND}, {120 * MIB, 100 * MILLISECOND},
    {600 * MIB, 50 * MILLISECOND},  {2048 * MIB, 20 * MICROSECOND}, {2048 * MIB, 5 * MILLISECOND},
};

static void check_full_with_a_short_queue(struct link *link)
{
    uint64_t bearable = link->rate * (2 * link->round_trip + 200 * MILLISECOND) / SECOND;

    stream_for(link, 30 * SECOND);
    ck_assert_uint_ge(stream_for(link, 20 * SECOND), link->rate * 19);
    ck_assert_uint_le(window_of(link), MAX(bearable + bearable / 8, WINDOW_SMALLEST));
}

START_TEST(a_window_fills_its_link_and_keeps_the_queue_short)
{
    static struct link link;

    link_open(&link, links[_i].rate, links[_i].round_trip);
    check_full_with_a_short_queue(&link);
}
END_TEST

START_TEST(a_window_follows_a_link_that_narrows_and_widens)
{
    static struct link link;
    static const uint64_t rates[] = {100 * MIB, 2 * MIB, 400 * MIB};

    link_open(&link, rates[0], 50 * MILLISECOND);
    for (size_t i = 0; i < ARRAY_LENGTH(rates); i++) {
        link.rate = rates[i];
        check_full_with_a_short_queue(&link);
    }
}
END_TEST

START_TEST(a_long_link_is_full_within_four_round_trips)
{
    static struct link link;

    link_open(&link, 600 * MIB, 50 * MILLISECOND);
    stream_for(&link, 4 * link.round_trip);
    ck_assert_uint_ge(window_of(&link), 30 * MIB);
    ck_assert_uint_eq(windows_size(&link.windows, WINDOW_READS), WINDOW_CAUTIOUS);
}
END_TEST

START_TEST(memory_is_bounded_and_a_near_server_gets_little)
{
    static struct link link;

    link_open(&link, 4096 * MIB, SECOND);
    stream_for(&link, 20 * SECOND);
    ck_assert_uint_eq(window_of(&link), WINDOW_LARGEST);
    link_open(&link, 4096 * MIB, 20 * MICROSECOND);
    stream_for(&link, SECOND);
    ck_assert_uint_eq(window_of(&link), WINDOW_QUICK);
    link.rate = 100 * MIB;
    stream_for(&link, SECOND);
    ck_assert_uint_eq(window_of(&link), WINDOW_NEARBY);
}
END_TEST

START_TEST(a_slow_program_neither_shrinks_nor_grows_a_window)
{
    static struct link link;

    link_open(&link, 100 * MIB, 10 * MILLISECOND);
    for (int i = 0; i < 1000; i++) {
        send_call(&link, 10);
        take_reply(&link);
    }
    ck_assert_uint_eq(window_of(&link), WINDOW_CAUTIOUS);
}
END_TEST

START_TEST(a_window_recovers_from_a_stall)
{
    static struct link link;

    link_open(&link, 2048 * MIB, 20 * MICROSECOND);
    send_call(&link, MIB);
    link.now += 10 * SECOND;
    take_reply(&link);
    ck_assert_uint_eq(window_of(&link), WINDOW_SMALLEST);
    stream_for(&link, 10 * MILLISECOND);
    ck_assert_uint_eq(window_of(&link), WINDOW_QUICK);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_window_fills_its_link_and_keeps_the_queue_short, 0,
                        ARRAY_LENGTH(links));
    tcase_add_test(tests, a_window_follows_a_link_that_narrows_and_widens);
    tcase_add_test(tests, a_long_link_is_full_within_four_round_trips);
    tcase_add_test(tests, memory_is_bounded_and_a_near_server_gets_little);
    tcase_add_test(tests, a_slow_program_neither_shrinks_nor_grows_a_window);
    tcase_add_test(tests, a_window_recovers_from_a_stall);
}
