/* Passing a state between processes, when the sender ends at any point. */
#include "server/state/passing.h"

#include "t/unit/unit.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* Receives what a sender leaves who ends after these bytes. */
static int receive_from(const uint8_t *bytes, size_t length, struct state *state)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(write(ends[0], bytes, length), (ssize_t)length);
    close(ends[0]);
    int error = passing_receive_state(ends[1], state);
    close(ends[1]);
    return error;
}

START_TEST(a_state_that_is_cut_short_is_empty)
{
    struct state sent = {0}, received = {0};
    uint8_t stream[64];
    int ends[2];

    state_append(&sent, "record", 6);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(passing_send_state(ends[0], &sent), 0);
    ssize_t length = read(ends[1], stream, sizeof stream);
    ck_assert_int_gt(length, 6);
    for (size_t cut = 0; cut < (size_t)length; cut++) {
        ck_assert_int_eq(receive_from(stream, cut, &received), -EPIPE);
        ck_assert_uint_eq(received.size, 0);
        state_destroy(&received);
    }
    ck_assert_int_eq(receive_from(stream, (size_t)length, &received), 0);
    ck_assert_uint_eq(received.size, 6);
    ck_assert_mem_eq(received.data, "record", 6);
    state_destroy(&received);
    state_destroy(&sent);
    close(ends[0]);
    close(ends[1]);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_state_that_is_cut_short_is_empty);
}
