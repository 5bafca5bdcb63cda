/* Scattered pages, by themselves and as the payload of a stream. */
#include "common/scatter.h"

#include "common/base.h"
#include "common/stream.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#define SIZE (600 * KIB) /* more than a socket holds */
#define UNTOUCHED 0xee

enum {
    MOST_VECTORS = 2000, /* more than one system call takes */
    ROUNDS = 20,
};

/* Pieces of random lengths, some empty, that lie in `memory` from its end backwards. */
static struct scatter *random_scatter(uint8_t *memory, uint64_t *seed)
{
    struct iovec vectors[MOST_VECTORS];
    size_t count = 1 + unit_random(seed) % MOST_VECTORS;
    size_t left = SIZE;

    for (size_t i = 0; i < count; i++) {
        size_t length = unit_random(seed) % (2 * SIZE / count);
        length = i == count - 1 ? left : MIN(left, length);
        left -= length;
        vectors[i] = (struct iovec){memory + left, length};
    }
    return scatter_new(vectors, count);
}

static uint8_t *random_bytes(uint64_t *seed)
{
    uint8_t *bytes = malloc(SIZE);

    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)unit_random(seed);
    return bytes;
}

/* Goes by the vectors alone. */
static void assert_holds(const struct scatter *scatter, const uint8_t *expected)
{
    for (size_t i = 0; i < scatter->count; i++) {
        ck_assert(memcmp(scatter->vectors[i].iov_base, expected, scatter->vectors[i].iov_len) == 0);
        expected += scatter->vectors[i].iov_len;
    }
}

START_TEST(any_range_is_written_and_read_as_if_it_were_flat)
{
    uint64_t seed = (uint64_t)_i + 1;
    uint8_t *memory = calloc(1, SIZE), *flat = calloc(1, SIZE), *source = random_bytes(&seed);
    struct scatter *scatter = random_scatter(memory, &seed);

    for (int round = 0; round < ROUNDS; round++) {
        size_t offset = unit_random(&seed) % (SIZE + 1);
        size_t length = unit_random(&seed) % (SIZE - offset + 1);
        scatter_write((struct scatter_position){scatter, offset}, source, length);
        memcpy(flat + offset, source, length);
    }
    assert_holds(scatter, flat);
    scatter_read((struct scatter_position){scatter, 7}, source, SIZE - 7);
    ck_assert(memcmp(source, flat + 7, SIZE - 7) == 0);
    scatter_release(scatter);
    free(memory), free(flat), free(source);
}

START_TEST(pages_are_left_alone_once_detached_in_mid_transfer)
{
    uint64_t seed = (uint64_t)_i + 1;
    uint8_t *from = malloc(SIZE), *to = malloc(SIZE), *data = random_bytes(&seed);
    struct scatter *sent = random_scatter(from, &seed), *received = random_scatter(to, &seed);
    struct buffer_pool pool = {0};
    struct stream sender, receiver;
    int ends[2];

    scatter_write((struct scatter_position){sent, 0}, data, SIZE);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){32 * KIB}, sizeof(int));
    stream_open(&sender, ends[0], ends[0], &pool);
    stream_open(&receiver, ends[1], ends[1], &pool);
    ck_assert(stream_reserve(&sender, 0));
    stream_attach_pages(&sender, (struct scatter_position){sent, 0}, SIZE);
    stream_divert_pages(&receiver, (struct scatter_position){received, 0}, SIZE);
    ck_assert_int_eq(stream_flush(&sender), -EAGAIN);
    ck_assert_int_eq(stream_receive(&receiver, 0), 0);

    ck_assert(scatter_detach(sent, &pool) && scatter_detach(received, &pool));
    memset(from, UNTOUCHED, SIZE);
    memset(to, UNTOUCHED, SIZE);
    while (receiver.divert_remaining > 0) {
        stream_flush(&sender);
        ck_assert_int_eq(stream_receive(&receiver, 0), 0);
    }
    ck_assert(memcmp(to, from, SIZE) == 0);
    scatter_write_back(received, SIZE);
    assert_holds(received, data);

    stream_close(&sender), stream_close(&receiver);
    scatter_release(sent), scatter_release(received);
    buffer_pool_empty(&pool);
    free(from), free(to), free(data);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_range_is_written_and_read_as_if_it_were_flat, 0, 8);
    tcase_add_loop_test(tests, pages_are_left_alone_once_detached_in_mid_transfer, 0, 8);
}
