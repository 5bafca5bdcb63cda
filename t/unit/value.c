#include "common/value.h"

#include "common/base.h"
#include "t/unit/unit.h"

#include <errno.h>

struct example {
    const char *text;
    int error;
    uint64_t value;
};

static const struct example numbers[] = {
    {"0", 0, 0},
    {"010", 0, 10},
    {"65535", 0, 65535},
    {"65536", -ERANGE, 0},
    {"", -EINVAL, 0},
    {"-1", -EINVAL, 0},
    {"+1", -EINVAL, 0},
    {"1k", -EINVAL, 0},
    {"0x10", -EINVAL, 0},
    {"1.5", -EINVAL, 0},
    {"18446744073709551616", -ERANGE, 0},
};

static const struct example sizes[] = {
    {"0", 0, 0},
    {"512b", 0, 512},
    {"4k", 0, 4096},
    {"4 KiB", 0, 4096},
    {"3MB", 0, 3145728},
    {"5g", 0, 5368709120},
    {"1T", 0, 1099511627776},
    {"16383p", 0, UINT64_C(18445618173802708992)},
    {"18446744073709551615", 0, UINT64_MAX},
    {"16384p", -ERANGE, 0},
    {"18446744073709551616", -ERANGE, 0},
    {"", -EINVAL, 0},
    {"k", -EINVAL, 0},
    {"-4k", -EINVAL, 0},
    {"1.5g", -EINVAL, 0},
    {"4ib", -EINVAL, 0},
    {"4kk", -EINVAL, 0},
    {"4x", -EINVAL, 0},
};

static const struct example switches[] = {
    {"yes", 0, 1},    {"TRUE", 0, 1},    {"On", 0, 1},         {"1", 0, 1},
    {"No", 0, 0},     {"false", 0, 0},   {"OFF", 0, 0},        {"0", 0, 0},
    {"", -EINVAL, 0}, {"2", -EINVAL, 0}, {"yess", -EINVAL, 0},
};

static void expect(const struct example *example, int error, uint64_t value)
{
    ck_assert_msg(error == example->error && (error || value == example->value),
                  "\"%s\" gave error %d, value %ju", example->text, error, (uintmax_t)value);
}

START_TEST(numbers_are_whole_decimal_and_bounded)
{
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        uint64_t value = 7;
        int error = value_parse_number(numbers[i].text, 65535, &value);
        expect(&numbers[i], error, value);
    }
}

START_TEST(sizes_take_binary_units)
{
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        uint64_t value = 7;
        int error = value_parse_size(sizes[i].text, &value);
        expect(&sizes[i], error, value);
    }
}

START_TEST(switches_ignore_letter_case)
{
    for (size_t i = 0; i < ARRAY_LENGTH(switches); i++) {
        bool on = !switches[i].value;
        int error = value_parse_switch(switches[i].text, &on);
        expect(&switches[i], error, on);
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, numbers_are_whole_decimal_and_bounded);
    tcase_add_test(tests, sizes_take_binary_units);
    tcase_add_test(tests, switches_ignore_letter_case);
}
