/* Text for people: names and data from a server, made safe for a terminal, and sizes and durations.
 * For the program's one thread. Nothing is kept. */
#pragma once

#include <stddef.h>

/* Prints a name to standard output: escaped on a terminal, and elsewhere byte for byte. */
void output_name(const char *name);

/* Prints to standard output with all control characters but newline and tab escaped. */
void output_escaped(const char *text, size_t length);

/* Returned by value, so that a call can be an argument of printf. */
struct quantity {
    char text[32];
};

/* "1.5 MiB" */
struct quantity output_bytes(double bytes);
/* "250 us" */
struct quantity output_duration(double nanoseconds);
