/* Buffers and their lifetimes in a stream. placement.c sends messages through one. */
#include "common/stream.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static int open_on_socket(struct stream *stream, struct buffer_pool *pool)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    stream_open(stream, ends[0], ends[0], pool);
    return ends[1];
}

static void queue(struct stream *stream, const char *text)
{
    size_t length = strlen(text);

    memcpy(stream_reserve(stream, length + 1), text, length + 1);
    stream_commit(stream, length);
}

START_TEST(the_pool_reuses_the_latest_buffer_and_bounds_its_spares)
{
    struct buffer_pool pool = {0};
    struct buffer *buffers[64];

    ck_assert_ptr_null(buffer_get(&pool, 3 * MIB));
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffers[i] = buffer_get(&pool, MIB + 24);
    ck_assert(buffers[0]->capacity >= MIB + 24 && buffers[0]->capacity < 2 * MIB);
    buffer_release(buffers[0]);
    buffer_release(buffers[1]);
    buffer_release(buffer_hold(buffers[2]));
    ck_assert_ptr_eq(buffer_get(&pool, MIB), buffers[1]);
    ck_assert_ptr_eq(buffer_get(&pool, MIB), buffers[0]);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_release(buffers[i]);
    ck_assert_uint_le(pool.spare_bytes, 16 * MIB);
    buffer_pool_empty(&pool);
}

START_TEST(consumed_input_stays_while_its_buffer_is_held)
{
    struct buffer_pool pool = {0};
    struct stream stream;
    int peer = open_on_socket(&stream, &pool);

    ck_assert_int_eq(stream_receive(&stream, 0), -EAGAIN);
    ck_assert(write(peer, "first", 5) == 5 && stream_receive(&stream, 0) == 0);
    const uint8_t *first = stream_input(&stream);
    struct buffer *held = buffer_hold(stream.input);
    stream_consume(&stream, 5);
    ck_assert(write(peer, "other", 5) == 5 && stream_receive(&stream, 0) == 0);
    ck_assert_mem_eq(stream_input(&stream), "other", 5);
    stream_close(&stream);
    ck_assert_mem_eq(first, "first", 5);
    buffer_release(held);
    buffer_pool_empty(&pool);
}

START_TEST(a_peer_that_has_gone_is_an_error_and_no_signal)
{
    struct buffer_pool pool = {0};
    struct stream stream;
    struct buffer *payload = buffer_get(&pool, 1);

    close(open_on_socket(&stream, &pool));
    queue(&stream, "head");
    stream_attach(&stream, payload->data, 1, payload);
    ck_assert_uint_eq(payload->references, 2);
    ck_assert_int_eq(stream_flush(&stream), -EPIPE);
    ck_assert_int_eq(stream_receive(&stream, 0), -EPIPE);
    stream_close(&stream);
    stream_close(&stream);
    ck_assert_uint_eq(payload->references, 1);
    buffer_release(payload);
    buffer_pool_empty(&pool);
}

START_TEST(a_long_queue_keeps_its_order_through_a_pipe)
{
    struct buffer_pool pool = {0};
    struct stream stream;
    const size_t pairs = 30000; /* more than the pipe holds */
    int ends[2];

    ck_assert_int_eq(pipe(ends), 0);
    stream_open(&stream, ends[0], ends[1], &pool);
    for (size_t i = 0; i < pairs; i++) {
        queue(&stream, "copy");
        stream_attach(&stream, &"0123456789"[i % 10], 1, NULL);
        if (i % 1000 == 0)
            stream_flush(&stream);
    }
    for (size_t i = 0; i < pairs; i++) {
        while (stream_available(&stream) < 5) {
            stream_flush(&stream);
            ck_assert_int_eq(stream_receive(&stream, 0), 0);
        }
        ck_assert_mem_eq(stream_input(&stream), "copy", 4);
        ck_assert_uint_eq(stream_input(&stream)[4], '0' + i % 10);
        stream_consume(&stream, 5);
    }
    stream_rest(&stream);
    ck_assert(!stream.input && !stream.staging && stream_unsent(&stream) == 0);
    stream_close(&stream);
    buffer_pool_empty(&pool);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_pool_reuses_the_latest_buffer_and_bounds_its_spares);
    tcase_add_test(tests, consumed_input_stays_while_its_buffer_is_held);
    tcase_add_test(tests, a_peer_that_has_gone_is_an_error_and_no_signal);
    tcase_add_test(tests, a_long_queue_keeps_its_order_through_a_pipe);
}
