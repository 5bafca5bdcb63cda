#include "proto/convert.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <fcntl.h>

START_TEST(open_flags_have_the_specified_values)
{
    static const struct {
        int host;
        uint32_t wire;
    } pairs[] = {
        {O_RDONLY, 0},          {O_WRONLY, 1},         {O_RDWR, 2},        {O_CREAT, 0100},
        {O_EXCL, 0200},         {O_TRUNC, 01000},      {O_APPEND, 02000},  {O_DSYNC, 010000},
        {O_DIRECTORY, 0200000}, {O_NOATIME, 01000000}, {O_SYNC, 04010000},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        ck_assert_uint_eq(p9_open_flags_from_host(pairs[i].host), pairs[i].wire);
        ck_assert_int_eq(p9_open_flags_to_host(pairs[i].wire), pairs[i].host);
    }
}

START_TEST(local_open_flags_do_not_cross)
{
    const int local = O_DIRECT | O_ASYNC | O_NONBLOCK | O_PATH | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY;

    ck_assert_uint_eq(p9_open_flags_from_host(local), 0);
    ck_assert_int_eq(p9_open_flags_to_host(UINT32_MAX) & local, 0);
    ck_assert_int_ne(p9_open_flags_to_host(UINT32_MAX) & O_TMPFILE, O_TMPFILE);
}

START_TEST(absurd_errors_become_eio)
{
    ck_assert_int_eq(p9_error_to_host(2), -ENOENT);
    ck_assert_int_eq(p9_error_to_host(122), -EDQUOT);
    ck_assert_int_eq(p9_error_to_host(524), -EOPNOTSUPP);
    ck_assert_int_eq(p9_error_to_host(0), -EIO);
    ck_assert_int_eq(p9_error_to_host(512), -EIO);
    ck_assert_int_eq(p9_error_to_host((uint32_t)-ENOENT), -EIO);
}

START_TEST(times_keep_their_sign_and_lose_impossible_nanoseconds)
{
    struct p9_time wire = p9_time_from_host((struct timespec){-2, 999999999});
    struct timespec host = p9_time_to_host(wire);

    ck_assert(wire.seconds == UINT64_MAX - 1 && host.tv_sec == -2 && host.tv_nsec == 999999999);
    ck_assert_int_eq(p9_time_to_host((struct p9_time){1, 1000000000}).tv_nsec, 0);
}

START_TEST(lock_types_have_the_specified_values)
{
    static const int types[] = {F_RDLCK, F_WRLCK, F_UNLCK};

    for (uint8_t wire = 0; wire < 3; wire++) {
        ck_assert_int_eq(p9_lock_type_to_host(wire), types[wire]);
        ck_assert_uint_eq(p9_lock_type_from_host(types[wire]), wire);
    }
    ck_assert_int_eq(p9_lock_type_to_host(3), -EINVAL);
}

START_TEST(a_name_is_one_entry)
{
    static const struct p9_string bad[] = {{"", 0},    {".", 1}, {"..", 2},
                                           {"a/b", 3}, {"/", 1}, {"..\0", 3}};
    char longest[256];

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        ck_assert_int_eq(p9_name_check(bad[i]), -EINVAL);
    ck_assert_int_eq(p9_name_check(p9_string_of("...")), 0);
    memset(longest, '\n', sizeof longest);
    ck_assert_int_eq(p9_name_check((struct p9_string){longest, 255}), 0);
    ck_assert_int_eq(p9_name_check((struct p9_string){longest, 256}), -ENAMETOOLONG);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, open_flags_have_the_specified_values);
    tcase_add_test(tests, local_open_flags_do_not_cross);
    tcase_add_test(tests, absurd_errors_become_eio);
    tcase_add_test(tests, times_keep_their_sign_and_lose_impossible_nanoseconds);
    tcase_add_test(tests, lock_types_have_the_specified_values);
    tcase_add_test(tests, a_name_is_one_entry);
}
