/* Sums of whole numbers, as fio takes them in place of a number: + - * / % ^ and parentheses, with
 * the usual precedence. A pure function, for any thread. */
#pragma once

#include <stdint.h>

/* Reads one number, which is all of `text`. Returns 0 or a negative errno. */
typedef int arithmetic_number_fn(const char *text, uint64_t *number);

/* Returns 0, -EINVAL, or -ERANGE if a step overflows, goes below zero or divides by it. */
int arithmetic_evaluate(const char *text, arithmetic_number_fn *parse_number, uint64_t *result);
