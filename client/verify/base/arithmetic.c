#include "client/verify/base/arithmetic.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_LENGTH = 256, /* which also bounds the recursion */
};

struct reader {
    const char *next;
    arithmetic_number_fn *parse_number;
};

static int read_sum(struct reader *reader, int least_precedence, uint64_t *value);

static char peek(struct reader *reader)
{
    reader->next += strspn(reader->next, " \t");
    return *reader->next;
}

/* 0 for what is no operator. */
static int precedence(char symbol)
{
    switch (symbol) {
    case '+':
    case '-':
        return 1;
    case '*':
    case '/':
    case '%':
        return 2;
    case '^':
        return 3;
    default:
        return 0;
    }
}

static int raise_to(uint64_t *value, uint64_t exponent)
{
    uint64_t base = *value;

    if (base <= 1 && exponent > 0)
        return 0;
    for (*value = 1; exponent > 0; exponent--) {
        if (__builtin_mul_overflow(*value, base, value))
            return -ERANGE;
    }
    return 0;
}

static int apply(char symbol, uint64_t *value, uint64_t operand)
{
    switch (symbol) {
    case '+':
        return __builtin_add_overflow(*value, operand, value) ? -ERANGE : 0;
    case '-':
        return __builtin_sub_overflow(*value, operand, value) ? -ERANGE : 0;
    case '*':
        return __builtin_mul_overflow(*value, operand, value) ? -ERANGE : 0;
    case '^':
        return raise_to(value, operand);
    default:
        if (operand == 0)
            return -ERANGE;
        *value = symbol == '/' ? *value / operand : *value % operand;
        return 0;
    }
}

/* NOLINTBEGIN(misc-no-recursion) */
static int read_operand(struct reader *reader, uint64_t *value)
{
    if (peek(reader) != '(') {
        char word[MAX_LENGTH + 1];
        size_t length = strcspn(reader->next, "+-*/%^() \t");
        snprintf(word, sizeof word, "%.*s", (int)length, reader->next);
        reader->next += length;
        return reader->parse_number(word, value);
    }
    reader->next++;
    int error = read_sum(reader, 1, value);
    if (error)
        return error;
    if (peek(reader) != ')')
        return -EINVAL;
    reader->next++;
    return 0;
}

/* Precedence climbing. Only ^ groups to the right. */
static int read_sum(struct reader *reader, int least_precedence, uint64_t *value)
{
    int error = read_operand(reader, value);

    while (!error && precedence(peek(reader)) >= least_precedence) {
        char symbol = *reader->next++;
        uint64_t operand;
        error = read_sum(reader, precedence(symbol) + (symbol != '^'), &operand);
        if (!error)
            error = apply(symbol, value, operand);
    }
    return error;
}
/* NOLINTEND(misc-no-recursion) */

int arithmetic_evaluate(const char *text, arithmetic_number_fn *parse_number, uint64_t *result)
{
    struct reader reader = {text, parse_number};

    if (strlen(text) > MAX_LENGTH)
        return -EINVAL;
    int error = read_sum(&reader, 1, result);
    if (error)
        return error;
    return peek(&reader) ? -EINVAL : 0;
}
