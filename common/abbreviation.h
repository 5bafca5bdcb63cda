/* getopt_long(3) takes any unambiguous start of a long option, so a new option can break a command
 * line that worked in a release. A program lists such starts here, and they keep their meaning. */
#pragma once

#include <getopt.h>
#include <stddef.h>

struct abbreviation {
    const char *start, *name; /* the second is that of an option */
};

/* Appends an option for each abbreviation. `options` ends with count + 1 zeroed entries, and
 * borrows the strings. */
void abbreviations_append(struct option *options, const struct abbreviation *abbreviations,
                          size_t count);
