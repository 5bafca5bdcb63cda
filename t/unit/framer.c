/* Finding messages in a stream, however their bytes are cut into reads. */
#include "proto/framer.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    MSIZE = 8192,
    PAYLOAD = 4000,
};

struct receiver {
    struct buffer_pool pool;
    struct stream stream;
    struct p9_framer framer;
    int peer;
    bool diverts;
    unsigned messages, diverted;
    uint8_t destination[PAYLOAD];
};

static void open_receiver(struct receiver *receiver, bool diverts)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    *receiver = (struct receiver){.peer = ends[1], .diverts = diverts};
    stream_open(&receiver->stream, ends[0], ends[0], &receiver->pool);
}

static void close_receiver(struct receiver *receiver)
{
    stream_close(&receiver->stream);
    buffer_pool_empty(&receiver->pool);
    close(receiver->peer);
}

/* Message number i has tag i, and byte j of a payload is j's low byte. */
static void check_message(struct receiver *receiver, const struct p9_message *message)
{
    const uint8_t *data = message->payload.data;
    uint32_t good = 0;

    ck_assert_uint_eq(message->tag, receiver->messages++);
    if (message->type == P9_TCLUNK)
        return;
    while (good < message->payload.count && data[good] == (uint8_t)good)
        good++;
    ck_assert_uint_eq(good, PAYLOAD);
}

static void take_messages(struct receiver *receiver)
{
    struct p9_framer *framer = &receiver->framer;
    struct stream *stream = &receiver->stream;
    struct p9_message message;

    for (;;) {
        enum p9_framer_status status = p9_framer_next(framer, stream, MSIZE);
        if (status == P9_FRAMER_WHOLE) {
            ck_assert_int_eq(p9_decode(&message, stream_input(stream), framer->header.size), 0);
            check_message(receiver, &message);
            stream_consume(stream, framer->header.size);
        } else if (status == P9_FRAMER_DIVERTED) {
            ck_assert_ptr_eq(framer->head.payload.data, receiver->destination);
            check_message(receiver, &framer->head);
            memset(receiver->destination, 0, PAYLOAD);
            receiver->diverted++;
        } else {
            ck_assert_int_ne(status, P9_FRAMER_BAD_SIZE);
            if (status == P9_FRAMER_HEAD && receiver->diverts)
                p9_framer_divert(framer, stream, receiver->destination);
            return;
        }
    }
}

static void feed(struct receiver *receiver, const uint8_t *bytes, size_t length)
{
    ck_assert_int_eq(write(receiver->peer, bytes, length), (ssize_t)length);
    while (stream_receive(&receiver->stream, P9_FRAMER_WINDOW) == 0)
        take_messages(receiver);
}

START_TEST(messages_survive_a_cut_at_any_byte_of_their_fixed_part)
{
    static const uint8_t types[] = {P9_TCLUNK, P9_TWRITE, P9_RREAD, P9_TCLUNK};
    uint8_t payload[PAYLOAD];
    uint8_t bytes[3 * PAYLOAD];
    size_t length = 0;
    struct receiver receiver;

    for (size_t i = 0; i < PAYLOAD; i++)
        payload[i] = (uint8_t)i;
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        struct p9_message message = {.type = types[i], .tag = (uint16_t)i};
        if (types[i] != P9_TCLUNK)
            message.payload = (struct p9_payload){payload, PAYLOAD};
        length += p9_encode_step(&message, bytes + length, sizeof bytes - length);
    }
    for (size_t cut = 1; cut < 64; cut++) {
        open_receiver(&receiver, _i);
        feed(&receiver, bytes, cut);
        /* The first Tclunk has 11 bytes. */
        ck_assert_int_eq(p9_framer_is_mid_message(&receiver.framer, &receiver.stream), cut != 11);
        feed(&receiver, bytes + cut, length - cut);
        ck_assert_uint_eq(receiver.messages, ARRAY_LENGTH(types));
        ck_assert_uint_eq(receiver.diverted, receiver.diverts ? 2 : 0);
        ck_assert(!p9_framer_is_mid_message(&receiver.framer, &receiver.stream));
        close_receiver(&receiver);
    }
}
END_TEST

START_TEST(an_impossible_size_is_reported)
{
    static const uint8_t headers[][7] = {{6, 0, 0, 0, P9_TCLUNK}, {1, 0x20, 0, 0, P9_TWRITE}};
    struct receiver receiver;

    open_receiver(&receiver, true);
    ck_assert_int_eq(write(receiver.peer, headers[_i], 7), 7);
    ck_assert_int_eq(stream_receive(&receiver.stream, 0), 0);
    ck_assert_int_eq(p9_framer_next(&receiver.framer, &receiver.stream, MSIZE), P9_FRAMER_BAD_SIZE);
    close_receiver(&receiver);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, messages_survive_a_cut_at_any_byte_of_their_fixed_part, 0, 2);
    tcase_add_loop_test(tests, an_impossible_size_is_reported, 0, 2);
}
