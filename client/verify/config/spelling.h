/* The long options for getopt_long(3): the program's flags and all job options, each both with _
 * and with -. For the main thread. */
#pragma once

#include <getopt.h>
#include <stddef.h>

enum {
    SPELLING_MAX = 512,
    SPELLING_NAME_SIZE = 32,
};

/* Starts zeroed. */
struct spellings {
    struct option options[SPELLING_MAX + 1];
    char names[SPELLING_MAX][SPELLING_NAME_SIZE];
    size_t count;
};

/* A name that is there already keeps its first meaning. */
void spelling_add(struct spellings *spellings, const char *name, int has_arg, int flag);
/* Call last. Keeps the abbreviations of version 0.1's names working where newer names start alike,
 * by adding those that `argv` uses. */
void spelling_add_abbreviations(struct spellings *spellings, char *const argv[]);
