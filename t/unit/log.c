#include "common/log.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <getopt.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each test is a process of its own, so nothing needs to be put back. */
static void capture(void)
{
    ck_assert_int_eq(dup2(memfd_create("log", 0), STDERR_FILENO), STDERR_FILENO);
}

static void expect_log(const char *expected)
{
    char text[1024] = "";

    ck_assert_int_ge(pread(STDERR_FILENO, text, sizeof text - 1, 0), 0);
    ck_assert_str_eq(text, expected);
}

START_TEST(only_printable_utf8_stays)
{
    static const char *const cases[][2] = {
        {"plain ~text", "plain ~text"},
        {"\xc3\xa9 \xe2\x82\xac \xf0\x9f\x8e\xb3", "\xc3\xa9 \xe2\x82\xac \xf0\x9f\x8e\xb3"},
        {"\r\n\t\033[2J\x7f", "\\x0d\\x0a\\x09\\x1b[2J\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                              /* a C1 control */
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},                     /* a line separator */
        {"\xc0\xaf\xe0\x80\xaf", "\\xc0\\xaf\\xe0\\x80\\xaf"},   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},                     /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"},            /* past Unicode */
        {"\xe2\x82z\xff\xe2\x82", "\\xe2\\x82z\\xff\\xe2\\x82"}, /* cut short */
    };
    const char override[] = {'\xe2', '\x80', '\xae', '\0'}; /* right to left */
    char text[64];

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        size_t length = log_escape(text, sizeof text, cases[i][0], strlen(cases[i][0]));
        ck_assert_str_eq(text, cases[i][1]);
        ck_assert_uint_eq(length, strlen(text));
    }
    log_escape(text, sizeof text, override, sizeof override);
    ck_assert_str_eq(text, "\\xe2\\x80\\xae\\x00");
}

START_TEST(a_cut_never_splits_a_character_or_an_escape)
{
    static const char *const by_size[] = {"",          "a",         "a",         "a\xc3\xa9",
                                          "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9\\x0a"};
    char text[LOG_ESCAPED_SIZE(2)];

    for (size_t i = 0; i < ARRAY_LENGTH(by_size); i++) {
        log_escape(text, i + 1, "a\xc3\xa9\n", 4);
        ck_assert_str_eq(text, by_size[i]);
    }
    ck_assert_uint_eq(log_escape(text, sizeof text, "\1\2", 2), 8);
}

START_TEST(a_name_cannot_forge_a_line)
{
    capture();
    log_line("cannot open %s", "a\nlog: ready");
    expect_log("log: cannot open a\\x0alog: ready\n");
}

#define TEN_LINES                                                                                  \
    "log: 0\nlog: 1\nlog: 2\nlog: 3\nlog: 4\nlog: 5\nlog: 6\nlog: 7\nlog: 8\n"                     \
    "log: 9 (dropping such messages for a few seconds)\n"

START_TEST(a_flood_is_cut_off_for_a_while)
{
    struct log_limit limit = {0};

    capture();
    for (int i = 0; i < 100; i++)
        log_limited(&limit, "%d", i);
    limit.window_start -= 6 * SECOND;
    log_limited(&limit, "later");
    expect_log(TEN_LINES "log: later\n");
}

START_TEST(a_bad_option_is_named)
{
    static const struct option options[] = {
        {"size", required_argument, NULL, 's'}, {"fast", no_argument, NULL, 'f'}, {0}};
    static const char *const words[] = {"log", "--sise",   "-xf",    "--size=1",
                                        "-yf", "--fast=1", "--size", NULL};
    char *const *argv = unconst(words);

    capture();
    for (int result; (result = getopt_long(7, argv, ":f", options, NULL)) != -1;) {
        if (result == '?' || result == ':')
            log_bad_option(result, argv);
    }
    expect_log("log: unknown option --sise; see --help\n"
               "log: unknown option -x; see --help\n"
               "log: unknown option -y; see --help\n"
               "log: option --fast takes no value; see --help\n"
               "log: option --size needs a value; see --help\n");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, only_printable_utf8_stays);
    tcase_add_test(tests, a_cut_never_splits_a_character_or_an_escape);
    tcase_add_test(tests, a_name_cannot_forge_a_line);
    tcase_add_test(tests, a_flood_is_cut_off_for_a_while);
    tcase_add_test(tests, a_bad_option_is_named);
}
