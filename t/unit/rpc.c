/* The rpc layer against a peer whose every byte the test chooses. A loop test's index is the
 * payload mode. */
#include "client/rpc/rpc.h"

#include "common/base.h"
#include "proto/codec.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ROOM = 64 * 1024, /* received separately in the automatic mode */
    UNTOUCHED = 0xee,
    MORE_THAN_THE_TAGS = 5000,
};

struct rig {
    struct event_base *base;
    struct rpc *rpc;
    int peer;
    int losses;
    uint8_t room[ROOM + 1];
    uint8_t data[ROOM + 1];
    uint8_t bytes[ROOM + 64]; /* the last message that the peer read or made */
};

struct probe {
    struct rpc_call call;
    int callbacks;
    int error;
    struct p9_message reply;
};

static void on_lost(void *context, const char *reason)
{
    ck_assert(*reason);
    ((struct rig *)context)->losses++;
}

static void on_done(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);

    ck_assert(!error == !!reply);
    probe->callbacks++;
    probe->error = error;
    if (reply)
        probe->reply = *reply;
}

static struct rig *rig_new(int mode)
{
    struct rig *rig = calloc(1, sizeof *rig);
    struct rpc_options options = {(enum p9_payload_mode)mode, .lost = on_lost, .context = rig};
    uint64_t seed = 1;
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    rig->base = event_base_new();
    rig->rpc = rpc_new(rig->base, ends[0], &options);
    rig->peer = ends[1];
    memset(rig->room, UNTOUCHED, sizeof rig->room);
    for (size_t i = 0; i < sizeof rig->data; i++)
        rig->data[i] = (uint8_t)unit_random(&seed);
    return rig;
}

static void rig_free(struct rig *rig)
{
    rpc_free(rig->rpc);
    event_base_free(rig->base);
    close(rig->peer);
    free(rig);
}

static void run(struct rig *rig)
{
    event_base_loop(rig->base, EVLOOP_NONBLOCK);
}

static void submit(struct rig *rig, struct probe *probe, const struct p9_message *request)
{
    *probe = (struct probe){.call = {.request = *request, .done = on_done}};
    probe->call.destination = request->type == P9_TREAD ? rig->room : NULL;
    rpc_submit(rig->rpc, &probe->call);
    ck_assert_int_eq(probe->callbacks, 0);
}

static struct p9_message next_request(struct rig *rig)
{
    struct p9_header header;
    struct p9_message request;

    run(rig);
    ck_assert_int_eq(recv(rig->peer, rig->bytes, P9_HEADER_SIZE, MSG_PEEK), P9_HEADER_SIZE);
    ck_assert_int_eq(p9_peek(&header, rig->bytes, P9_HEADER_SIZE, sizeof rig->bytes), 0);
    ck_assert_int_eq(recv(rig->peer, rig->bytes, header.size, 0), header.size);
    ck_assert_int_eq(p9_decode(&request, rig->bytes, header.size), 0);
    return request;
}

/* Submits a request, and returns the tag that the peer sees. */
static uint16_t ask(struct rig *rig, struct probe *probe, const struct p9_message *request)
{
    submit(rig, probe, request);
    return next_request(rig).tag;
}

static void send_bytes(struct rig *rig, const void *bytes, size_t length)
{
    ssize_t sent = send(rig->peer, bytes, length, MSG_NOSIGNAL);

    ck_assert(sent == (ssize_t)length || rig->losses);
    run(rig);
}

static size_t encode(struct rig *rig, uint16_t tag, struct p9_message reply)
{
    reply.tag = tag;
    return p9_encode_step(&reply, rig->bytes, sizeof rig->bytes);
}

/* The client runs after the first `split` bytes, too. */
static void answer(struct rig *rig, uint16_t tag, struct p9_message reply, size_t split)
{
    size_t size = encode(rig, tag, reply);

    split = MIN(split, size);
    send_bytes(rig, rig->bytes, split);
    send_bytes(rig, rig->bytes + split, size - split);
}

static void expect_end(const struct probe *probe, int error)
{
    ck_assert_int_eq(probe->callbacks, 1);
    ck_assert_int_eq(probe->error, error);
}

static void expect_untouched(const struct rig *rig, size_t from)
{
    while (from < sizeof rig->room && rig->room[from] == UNTOUCHED)
        from++;
    ck_assert_uint_eq(from, sizeof rig->room);
}

static const struct p9_message tread = {.type = P9_TREAD, .io.count = ROOM};
static const struct p9_message tclunk = {.type = P9_TCLUNK};
static const struct p9_message rclunk = {.type = P9_RCLUNK};
static const struct p9_message rflush = {.type = P9_RFLUSH};

static struct p9_message rread(const struct rig *rig, uint32_t count)
{
    return (struct p9_message){.type = P9_RREAD, .payload = {rig->data, count}};
}

START_TEST(read_data_lands_in_its_destination_however_it_is_split)
{
    static const uint32_t counts[] = {0, 1, 600, ROOM - 1, ROOM};
    struct rig *rig = rig_new(_i);
    struct probe probe;

    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        for (size_t split = 0; split < ROOM; split = split < 16 ? split + 1 : split * 2) {
            memset(rig->room, UNTOUCHED, sizeof rig->room);
            answer(rig, ask(rig, &probe, &tread), rread(rig, counts[i]), split);
            expect_end(&probe, 0);
            ck_assert(probe.reply.payload.data == rig->room);
            ck_assert_uint_eq(probe.reply.payload.count, counts[i]);
            ck_assert(memcmp(rig->room, rig->data, counts[i]) == 0);
            expect_untouched(rig, counts[i]);
        }
    }
    rig_free(rig);
}

/* The error's code looks like a count, and the next reply like the data that it promises. */
START_TEST(an_error_never_lands_in_a_read_buffer)
{
    struct rig *rig = rig_new(_i);
    struct probe read;
    struct probe clunk;

    for (size_t split = 0; split <= 18; split++) {
        uint16_t read_tag = ask(rig, &read, &tread);
        uint16_t clunk_tag = ask(rig, &clunk, &tclunk);
        uint8_t both[18];
        encode(rig, read_tag, (struct p9_message){.type = P9_RLERROR, .ecode = 7});
        memcpy(both, rig->bytes, 11);
        encode(rig, clunk_tag, rclunk);
        memcpy(both + 11, rig->bytes, 7);
        send_bytes(rig, both, split);
        send_bytes(rig, both + split, sizeof both - split);
        expect_end(&read, -E2BIG);
        expect_end(&clunk, 0);
        expect_untouched(rig, 0);
    }
    rig_free(rig);
}

START_TEST(a_write_arrives_whole_and_one_past_msize_is_not_sent)
{
    struct rig *rig = rig_new(_i);
    struct p9_message write = {.type = P9_TWRITE, .payload = {rig->data, ROOM + 1}};
    struct probe probe;

    rpc_set_msize(rig->rpc, P9_WRITE_HEAD + ROOM);
    submit(rig, &probe, &write);
    run(rig);
    expect_end(&probe, -EMSGSIZE);
    write.payload.count = ROOM;
    submit(rig, &probe, &write);
    struct p9_message seen = next_request(rig);
    ck_assert(seen.payload.count == ROOM && memcmp(seen.payload.data, rig->data, ROOM) == 0);
    answer(rig, seen.tag, (struct p9_message){.type = P9_RWRITE, .count = 9}, 0);
    expect_end(&probe, 0);
    ck_assert_uint_eq(probe.reply.count, 9);
    rig_free(rig);
}

START_TEST(calls_beyond_the_tags_wait_their_turn_or_are_cancelled_unsent)
{
    struct rig *rig = rig_new(P9_PAYLOAD_AUTO);
    struct probe *probes = calloc(MORE_THAN_THE_TAGS + 1, sizeof *probes);

    for (uint32_t fid = 0; fid <= MORE_THAN_THE_TAGS; fid++)
        submit(rig, &probes[fid], &(struct p9_message){.type = P9_TCLUNK, .fid = fid});
    rpc_cancel(rig->rpc, &probes[MORE_THAN_THE_TAGS].call);
    for (uint32_t fid = 0; fid < MORE_THAN_THE_TAGS; fid++) {
        struct p9_message request = next_request(rig);
        ck_assert_uint_eq(request.fid, fid);
        answer(rig, request.tag, rclunk, 0);
        expect_end(&probes[fid], 0);
    }
    expect_end(&probes[MORE_THAN_THE_TAGS], -EINTR);
    ck_assert_int_eq(recv(rig->peer, rig->bytes, 1, 0), -1);
    free(probes);
    rig_free(rig);
}

static uint16_t cancel(struct rig *rig, struct probe *probe, uint16_t tag)
{
    rpc_cancel(rig->rpc, &probe->call);
    rpc_cancel(rig->rpc, &probe->call);
    struct p9_message flush = next_request(rig);
    ck_assert(flush.type == P9_TFLUSH && flush.oldtag == tag && flush.tag != tag);
    ck_assert_int_eq(probe->callbacks, 0);
    return flush.tag;
}

START_TEST(a_flushed_call_is_interrupted_and_a_late_reply_goes_nowhere)
{
    struct rig *rig = rig_new(_i);
    struct probe probe;
    uint16_t tag = ask(rig, &probe, &tread);

    answer(rig, cancel(rig, &probe, tag), rflush, 0);
    ck_assert_ptr_null(rpc_failure(rig->rpc));
    answer(rig, tag, rread(rig, ROOM), 100);
    expect_end(&probe, -EINTR);
    expect_untouched(rig, 0);
    ck_assert_int_eq(rig->losses, 1);
    rig_free(rig);
}

START_TEST(a_reply_before_rflush_counts_and_its_tag_stays_taken)
{
    struct rig *rig = rig_new(_i);
    struct probe first;
    struct probe second;
    uint16_t tag = ask(rig, &first, &tread);
    uint16_t flush_tag = cancel(rig, &first, tag);

    answer(rig, tag, rread(rig, ROOM), 100);
    uint16_t next_tag = ask(rig, &second, &tclunk);
    ck_assert(next_tag != tag && next_tag != flush_tag);
    answer(rig, flush_tag, rflush, 0);
    answer(rig, next_tag, rclunk, 0);
    expect_end(&first, 0);
    expect_end(&second, 0);
    rig_free(rig);
}

static void expect_dropped(struct rig *rig, const struct probe *probe, const char *reason)
{
    expect_end(probe, -ENOTCONN);
    expect_untouched(rig, 0);
    ck_assert_int_eq(rig->losses, 1);
    ck_assert_msg(strstr(rpc_failure(rig->rpc), reason), "%s", rpc_failure(rig->rpc));
    rig_free(rig);
}

START_TEST(a_reply_that_lies_ends_the_connection)
{
    static const uint8_t zeros[ROOM + 1];
    const struct {
        const char *reason;
        uint16_t tag_error;
        struct p9_message request, reply;
    } lies[] = {
        {"not made", 1, tread, {P9_RREAD, .payload = {zeros, ROOM}}},
        {"not made", 4096, tread, rflush},
        {"not made", 0x9000, tread, {P9_RREAD, .payload = {zeros, ROOM}}},
        {"wrong type", 0, tread, {P9_RREADDIR, .payload = {zeros, ROOM}}},
        {"wrong type", 0, tread, tread},
        {"more than", 0, tread, {P9_RREAD, .payload = {zeros, ROOM + 1}}},
        {"more than", 0, {P9_TREADDIR, .io.count = 9}, {P9_RREADDIR, .payload = {zeros, 10}}},
        {"more than", 0, {P9_TWRITE, .payload = {zeros, 9}}, {P9_RWRITE, .count = 10}},
        {"more than", 0, {P9_TWALK, .fid = 1}, {P9_RWALK, .walked.count = 1}},
        {"more than", 0, {P9_TCOPY, .copy.length = 9}, {P9_RCOPY, .size = 10}},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(lies); i++) {
        struct rig *rig = rig_new(_i);
        struct probe probe;
        uint16_t tag = ask(rig, &probe, &lies[i].request);
        answer(rig, (uint16_t)(tag + lies[i].tag_error), lies[i].reply, 100);
        expect_dropped(rig, &probe, lies[i].reason);
    }
}

START_TEST(bytes_that_are_no_reply_end_the_connection)
{
    /* A size too small, one too large, an unknown type, and counts that disagree with the size. */
    static const uint8_t garbage[][14] = {
        {6, 0, 0, 0, 117},           {0, 0, 0, 1, 117},           {14, 0, 0, 0, 1},
        {14, 0, 0, 0, 117, 0, 0, 2}, {14, 0, 0, 0, 117, 0, 0, 4},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(garbage); i++) {
        struct rig *rig = rig_new(_i);
        struct probe probe;
        uint8_t bytes[14];
        memcpy(bytes, garbage[i], sizeof bytes);
        bytes[5] = (uint8_t)ask(rig, &probe, &tread);
        send_bytes(rig, bytes, 12);
        send_bytes(rig, bytes + 12, 2);
        expect_dropped(rig, &probe, "not 9P2000.L");
    }
}

START_TEST(absurd_errors_become_eio)
{
    static const uint32_t codes[] = {0, 512, UINT32_MAX, ENOTCONN};
    struct rig *rig = rig_new(P9_PAYLOAD_AUTO);
    struct probe probe;

    for (size_t i = 0; i < ARRAY_LENGTH(codes); i++) {
        answer(rig, ask(rig, &probe, &tclunk), (struct p9_message){P9_RLERROR, .ecode = codes[i]},
               0);
        expect_end(&probe, -EIO);
    }
    rig_free(rig);
}

START_TEST(a_reply_to_a_request_still_queued_ends_the_connection)
{
    struct rig *rig = rig_new(_i);
    struct probe probes[100]; /* more than the socket holds */
    struct probe *last = &probes[ARRAY_LENGTH(probes) - 1];

    for (struct probe *at = probes; at <= last; at++)
        submit(rig, at, &(struct p9_message){.type = P9_TWRITE, .payload = {rig->data, ROOM}});
    run(rig);
    answer(rig, last->call.request.tag, (struct p9_message){.type = P9_RWRITE}, 0);
    ck_assert(probes[0].call.sent && !last->call.sent);
    expect_dropped(rig, last, "before it had been sent");
}

START_TEST(every_call_ends_once_when_the_peer_leaves_or_the_rpc_is_freed)
{
    struct rig *rig = rig_new(_i);
    struct probe probes[3];

    send_bytes(rig, rig->bytes, encode(rig, ask(rig, &probes[0], &tread), rread(rig, ROOM)) / 2);
    shutdown(rig->peer, SHUT_RDWR);
    run(rig);
    submit(rig, &probes[1], &tclunk);
    run(rig);
    ck_assert(rig->losses == 1 && probes[0].call.sent && !probes[1].call.sent);
    rig_free(rig);

    rig = rig_new(_i);
    submit(rig, &probes[2], &tread);
    rig_free(rig);
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++)
        expect_end(&probes[i], -ENOTCONN);
}

/* Ticks until the watchdog gives up, but at most 100 times. Returns the number of ticks. */
static int ticks_to_give_up(struct watchdog *watchdog, bool input, bool output_drains)
{
    int ticks = 1;

    for (; ticks < 100; ticks++) {
        if (input)
            watchdog_note_input(watchdog);
        if (watchdog_tick(watchdog, output_drains) == WATCHDOG_GIVE_UP)
            break;
    }
    return ticks;
}

START_TEST(a_pinging_watchdog_gives_up_only_on_total_silence)
{
    struct watchdog watchdog = {.policy = watchdog_ping_policy(SECOND)};

    watchdog_note_request(&watchdog, P9_TCHANGES);
    ck_assert(!watchdog_needs_timer(&watchdog));
    ck_assert_int_eq(ticks_to_give_up(&watchdog, false, false), 100);
    watchdog_note_request(&watchdog, P9_TREAD);
    ck_assert(watchdog_needs_timer(&watchdog));
    ck_assert_int_eq(ticks_to_give_up(&watchdog, true, false), 100);
    ck_assert_int_eq(ticks_to_give_up(&watchdog, false, true), 100);
    ck_assert_int_eq(watchdog_tick(&watchdog, false), WATCHDOG_WAIT);
    for (int tick = 2; tick <= WATCHDOG_PING_TICKS; tick++)
        ck_assert_int_eq(watchdog_tick(&watchdog, false), WATCHDOG_PING);
    ck_assert_int_eq(watchdog_tick(&watchdog, false), WATCHDOG_GIVE_UP);
}

static uint64_t read_timeout(const void *context)
{
    return *(const uint64_t *)context;
}

START_TEST(without_pings_only_a_reply_counts_and_the_timeout_can_change)
{
    uint64_t timeout = 10 * SECOND;
    struct watchdog watchdog = {
        .policy = {.tick = SECOND, .current_timeout = read_timeout, .context = &timeout}};

    watchdog_note_request(&watchdog, P9_TREAD);
    watchdog_note_request(&watchdog, P9_TREAD);
    for (int tick = 1; tick <= 10; tick++)
        ck_assert_int_eq(watchdog_tick(&watchdog, false), WATCHDOG_WAIT);
    watchdog_note_reply(&watchdog, P9_TREAD);
    ck_assert_int_eq(ticks_to_give_up(&watchdog, true, true), 11);
    timeout = WATCHDOG_NEVER;
    ck_assert_int_eq(ticks_to_give_up(&watchdog, false, false), 100);
    timeout = 2 * SECOND;
    ck_assert_int_eq(ticks_to_give_up(&watchdog, false, false), 1);
}

void unit_add_tests(TCase *tests)
{
    const TTest *in_each_mode[] = {
        read_data_lands_in_its_destination_however_it_is_split,
        an_error_never_lands_in_a_read_buffer,
        a_write_arrives_whole_and_one_past_msize_is_not_sent,
        a_flushed_call_is_interrupted_and_a_late_reply_goes_nowhere,
        a_reply_before_rflush_counts_and_its_tag_stays_taken,
        a_reply_that_lies_ends_the_connection,
        bytes_that_are_no_reply_end_the_connection,
        a_reply_to_a_request_still_queued_ends_the_connection,
        every_call_ends_once_when_the_peer_leaves_or_the_rpc_is_freed,
    };

    for (size_t i = 0; i < sizeof in_each_mode / sizeof(const TTest *); i++)
        tcase_add_loop_test(tests, in_each_mode[i], P9_PAYLOAD_AUTO, P9_PAYLOAD_SEPARATE + 1);
    tcase_add_test(tests, calls_beyond_the_tags_wait_their_turn_or_are_cancelled_unsent);
    tcase_add_test(tests, absurd_errors_become_eio);
    tcase_add_test(tests, a_pinging_watchdog_gives_up_only_on_total_silence);
    tcase_add_test(tests, without_pings_only_a_reply_counts_and_the_timeout_can_change);
}
