/* Inline against separate payloads, through real streams whose bytes arrive in any pieces. */
#include "common/base.h"
#include "common/stream.h"
#include "proto/codec.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MESSAGES = 40,
    LARGEST = 1 << 20,
};

/* A stream, and the other end of its socket. */
struct link {
    struct buffer_pool pool;
    struct stream stream;
    int peer;
};

struct script {
    struct p9_message messages[MESSAGES];
    size_t count;
    uint8_t *noise; /* the payloads point into it */
    uint8_t *bytes;
    size_t length;
};

struct receiver {
    struct link link;
    enum p9_placement placement;
    const struct script *script;
    size_t received;
    struct p9_message arriving;
    uint8_t *destination; /* while a payload is diverted */
};

static void link_open(struct link *link)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *link = (struct link){.peer = ends[1]};
    stream_open(&link->stream, ends[0], ends[0], &link->pool);
}

static void link_close(struct link *link)
{
    stream_close(&link->stream);
    buffer_pool_empty(&link->pool);
    close(link->peer);
}

static uint8_t *send_script(struct script *script, enum p9_placement placement)
{
    struct link link;
    struct p9_frame frame;

    link_open(&link);
    for (const struct p9_message *at = script->messages; at < script->messages + script->count;
         at++) {
        size_t size = p9_encoded_size(at, placement);
        ck_assert(p9_encode(&frame, at, placement, stream_reserve(&link.stream, size), size) == 0);
        stream_commit(&link.stream, size);
        stream_attach(&link.stream, frame.payload.iov_base, frame.payload.iov_len, NULL);
    }
    ck_assert(script->length == 0 || script->length == stream_unsent(&link.stream));
    script->length = stream_unsent(&link.stream);
    uint8_t *bytes = malloc(script->length);
    for (size_t got = 0; got < script->length;) {
        int error = stream_flush(&link.stream);
        ssize_t count = read(link.peer, bytes + got, MIN(script->length - got, 70001));
        ck_assert((!error || error == -EAGAIN) && count > 0);
        got += (size_t)count;
    }
    link_close(&link);
    return bytes;
}

/* Payloads of every magnitude below 2 to the `bits`, and one of that size. */
static void script_make(struct script *script, uint64_t seed, size_t count, unsigned bits)
{
    static const uint8_t types[] = {P9_TWRITE, P9_RREAD, P9_RREADDIR, P9_TAPPEND, P9_RLERROR};

    *script = (struct script){.count = count, .noise = malloc(LARGEST + MESSAGES)};
    for (size_t i = 0; i < ((size_t)1 << bits) + MESSAGES; i++)
        script->noise[i] = (uint8_t)unit_random(&seed);
    for (size_t i = 0; i < count; i++) {
        struct p9_message *message = &script->messages[i];
        uint64_t size = unit_random(&seed) % (1U << unit_random(&seed) % (bits + 1));
        message->type = types[unit_random(&seed) % ARRAY_LENGTH(types)];
        message->tag = (uint16_t)unit_random(&seed);
        message->fid = (uint32_t)unit_random(&seed);
        message->io.offset = unit_random(&seed);
        if (message->type != P9_RLERROR)
            message->payload = (struct p9_payload){script->noise + i,
                                                   i == count / 2 ? 1U << bits : (uint32_t)size};
    }
    script->bytes = send_script(script, P9_INLINE);
    uint8_t *separate = send_script(script, P9_SEPARATE);
    ck_assert(memcmp(script->bytes, separate, script->length) == 0);
    free(separate);
}

static void script_free(struct script *script)
{
    free(script->noise);
    free(script->bytes);
}

static void accept_message(struct receiver *receiver, const struct p9_message *got)
{
    const struct p9_message *sent = &receiver->script->messages[receiver->received++];
    char texts[2][128];

    p9_describe(sent, texts[0], sizeof texts[0]);
    p9_describe(got, texts[1], sizeof texts[1]);
    ck_assert_str_eq(texts[0], texts[1]);
    ck_assert(!sent->payload.count ||
              memcmp(got->payload.data, sent->payload.data, sent->payload.count) == 0);
}

/* Returns whether it made progress. */
static bool take_message(struct receiver *receiver)
{
    struct stream *stream = &receiver->link.stream;
    struct p9_message *message = &receiver->arriving;
    size_t available = stream_available(stream);
    struct p9_header header;
    int head;

    if (receiver->destination && !stream->divert_remaining) {
        message->payload.data = receiver->destination;
        accept_message(receiver, message);
        free(receiver->destination);
        receiver->destination = NULL;
    } else if (!available || p9_peek(&header, stream_input(stream), available, P9_MSIZE_MAX)) {
        return false;
    } else if (receiver->placement == P9_SEPARATE &&
               (head = p9_decode_head(message, stream_input(stream), available)) > 0) {
        receiver->destination = malloc(MAX(message->payload.count, 1));
        stream_consume(stream, (size_t)head);
        stream_divert(stream, receiver->destination, message->payload.count);
    } else if (available < header.size) {
        stream_expect(stream, header.size);
        return false;
    } else {
        ck_assert_int_eq(p9_decode(message, stream_input(stream), header.size), 0);
        accept_message(receiver, message);
        stream_consume(stream, header.size);
    }
    return true;
}

static void feed(struct receiver *receiver, size_t from, size_t to)
{
    struct stream *stream = &receiver->link.stream;

    while (from < to) {
        ssize_t count = write(receiver->link.peer, receiver->script->bytes + from, to - from);
        ck_assert_int_gt(count, 0);
        from += (size_t)count;
        while (stream_receive(stream, receiver->placement == P9_SEPARATE ? 64 : 0) == 0) {
            while (take_message(receiver))
                continue;
        }
        stream_rest(stream);
    }
}

static void receiver_open(struct receiver *receiver, const struct script *script, int placement)
{
    *receiver = (struct receiver){.script = script, .placement = (enum p9_placement)placement};
    link_open(&receiver->link);
}

static void receiver_close(struct receiver *receiver)
{
    ck_assert_uint_eq(receiver->received, receiver->script->count);
    ck_assert_ptr_null(receiver->link.stream.input);
    link_close(&receiver->link);
}

START_TEST(short_messages_survive_a_split_at_every_byte)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        struct script script;
        struct receiver receiver;
        script_make(&script, seed, 6, 8);
        receiver_open(&receiver, &script, _i);
        for (size_t split = 0; split < script.length; split++) {
            ck_assert_uint_eq(receiver.received, split ? script.count : 0);
            receiver.received = 0;
            feed(&receiver, 0, split);
            feed(&receiver, split, script.length);
        }
        receiver_close(&receiver);
        script_free(&script);
    }
}

START_TEST(messages_up_to_msize_survive_random_pieces)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct script script;
        struct receiver receiver;
        uint64_t state = seed;
        script_make(&script, seed, MESSAGES, 20);
        receiver_open(&receiver, &script, _i);
        for (size_t from = 0, to; from < script.length; from = to) {
            size_t piece = 1 + unit_random(&state) % (1U << unit_random(&state) % 19);
            to = MIN(from + piece, script.length);
            feed(&receiver, from, to);
        }
        receiver_close(&receiver);
        script_free(&script);
    }
}

START_TEST(a_forced_mode_holds_at_every_size_and_auto_goes_by_size)
{
    static const char *const words[] = {"Inline", "SEPARATE", "auto"};
    static const enum p9_placement expected[][2] = {
        {P9_INLINE, P9_INLINE}, {P9_SEPARATE, P9_SEPARATE}, {P9_INLINE, P9_SEPARATE}};
    enum p9_payload_mode mode;

    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        ck_assert_int_eq(p9_payload_mode_parse(words[i], &mode), 0);
        struct p9_thresholds thresholds = p9_thresholds_for(mode, _i ? AF_INET : AF_UNIX);
        ck_assert_int_eq(p9_place(thresholds.send, 1), expected[i][0]);
        ck_assert_int_eq(p9_place(thresholds.receive_request, 1), expected[i][0]);
        ck_assert_int_eq(p9_place(thresholds.receive_reply, 1), expected[i][0]);
        ck_assert_int_eq(p9_place(thresholds.send, LARGEST), expected[i][1]);
        ck_assert_int_eq(p9_place(thresholds.receive_request, LARGEST), expected[i][1]);
        ck_assert_int_eq(p9_place(thresholds.receive_reply, LARGEST), expected[i][1]);
    }
    ck_assert_int_eq(p9_payload_mode_parse("zero-copy", &mode), -EINVAL);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, short_messages_survive_a_split_at_every_byte, 0, 2);
    tcase_add_loop_test(tests, messages_up_to_msize_survive_random_pieces, 0, 2);
    tcase_add_loop_test(tests, a_forced_mode_holds_at_every_size_and_auto_goes_by_size, 0, 2);
}
