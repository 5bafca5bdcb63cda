#include "client/verify/config/spelling.h"

#include "common/base.h"

#include <assert.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* The names of version 0.1 that have an effect, and so are worth abbreviating. */
static const char *const first_names[] = {"aname",
                                          "blocksize",
                                          "blocksize_range",
                                          "bs",
                                          "bsrange",
                                          "continue_on_error",
                                          "direct",
                                          "directory",
                                          "do_verify",
                                          "end_fsync",
                                          "fallocate",
                                          "filename",
                                          "fsync",
                                          "help",
                                          "iodepth",
                                          "iodepth_low",
                                          "ioengine",
                                          "job",
                                          "loops",
                                          "merge",
                                          "name",
                                          "nrfiles",
                                          "numjobs",
                                          "offset",
                                          "output",
                                          "output_format",
                                          "payload",
                                          "randseed",
                                          "rank",
                                          "rank_shift",
                                          "rate",
                                          "readwrite",
                                          "refill",
                                          "runtime",
                                          "rw",
                                          "rwmixread",
                                          "server",
                                          "size",
                                          "state",
                                          "stonewall",
                                          "time_based",
                                          "timeout",
                                          "verify",
                                          "verify_backlog",
                                          "verify_dump",
                                          "verify_interval",
                                          "verify_only",
                                          "verify_pattern",
                                          "version",
                                          "wait_for_previous"};

static const struct option *find(const struct spellings *spellings, const char *name)
{
    for (size_t i = 0; i < spellings->count; i++) {
        if (strcmp(spellings->options[i].name, name) == 0)
            return &spellings->options[i];
    }
    return NULL;
}

static void add_exactly(struct spellings *spellings, const char *name, int has_arg, int flag)
{
    if (find(spellings, name))
        return;
    assert(spellings->count < SPELLING_MAX);
    char *copy = spellings->names[spellings->count];
    snprintf(copy, SPELLING_NAME_SIZE, "%s", name);
    spellings->options[spellings->count++] = (struct option){copy, has_arg, NULL, flag};
}

static void replace_all(char *text, char from, char to)
{
    while ((text = strchr(text, from)))
        *text = to;
}

void spelling_add(struct spellings *spellings, const char *name, int has_arg, int flag)
{
    char other[SPELLING_NAME_SIZE];

    snprintf(other, sizeof other, "%s", name);
    replace_all(other, '-', '_');
    add_exactly(spellings, other, has_arg, flag);
    replace_all(other, '_', '-');
    add_exactly(spellings, other, has_arg, flag);
}

/* The only one of first_names that starts so, or NULL. */
static const char *first_name_for(const char *start)
{
    const char *found = NULL;

    for (size_t i = 0; i < ARRAY_LENGTH(first_names); i++) {
        if (strncmp(first_names[i], start, strlen(start)) != 0)
            continue;
        if (found)
            return NULL;
        found = first_names[i];
    }
    return found;
}

void spelling_add_abbreviations(struct spellings *spellings, char *const argv[])
{
    for (; *argv && spellings->count + 2 <= SPELLING_MAX; argv++) {
        char start[SPELLING_NAME_SIZE];
        if (strncmp(*argv, "--", 2) != 0)
            continue;
        snprintf(start, sizeof start, "%.*s", (int)strcspn(*argv + 2, "="), *argv + 2);
        replace_all(start, '-', '_');
        const char *name = first_name_for(start);
        const struct option *option = name ? find(spellings, name) : NULL;
        if (option)
            spelling_add(spellings, start, option->has_arg, option->val);
    }
}
