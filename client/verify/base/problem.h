/* How failures are reported: the exit codes, and a message about bad input. The caller owns the
 * message, and prints it with the place that the input came from. */
#pragma once

#include <errno.h>
#include <stdio.h>

/* Beside EXIT_SUCCESS and EXIT_USAGE. */
enum {
    EXIT_BAD_DATA = 1,
    EXIT_IO_ERROR = 3,
    EXIT_SIGNAL = 128, /* plus its number */
};

struct problem {
    unsigned line; /* from 1; 0 if no one line is at fault */
    char text[512];
};

/* Sets the text, and evaluates to -EINVAL. */
#define REFUSE(problem, ...)                                                                       \
    (snprintf((problem)->text, sizeof(problem)->text, __VA_ARGS__), -EINVAL)
