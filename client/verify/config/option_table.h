/* Every job option: its name, its type and limits, and its field in struct job. job_option.c reads
 * values by this table. Constant data, for any thread. */
#pragma once

#include "client/verify/config/job.h"

enum option_type {
    OPTION_TEXT,       /* const char * */
    OPTION_PREFIX,     /* const char *, which is "" if the option has no value */
    OPTION_PATTERN,    /* const char * */
    OPTION_SWITCH,     /* bool */
    OPTION_NEGATION,   /* bool, which gets the opposite */
    OPTION_WORD,       /* unsigned */
    OPTION_NUMBER,     /* uint64_t */
    OPTION_COMPLEMENT, /* uint64_t, which gets what is left of `most` */
    OPTION_TIME,       /* uint64_t, in nanoseconds */
    OPTION_SHORT_TIME, /* the same, from microseconds unless there is a suffix */
    OPTION_AMOUNT,     /* struct job_amount */
    OPTION_RANGE,      /* struct job_range */
    OPTION_NUMBERS,    /* uint64_t for each direction */
    OPTION_BLOCK_SIZE, /* this and the next two: a part of job.blocks for each direction */
    OPTION_BLOCK_RANGE,
    OPTION_BLOCK_SPLIT,
    OPTION_RW, /* job.rw and job.skip */
    OPTION_DISTRIBUTION,
};

struct option_word {
    const char *text;
    unsigned value;
};

struct option_row {
    const char *name;
    enum option_type type;
    size_t field;
    uint64_t least, most;
    const struct option_word *words; /* ends with a NULL text */
};

struct option_alias {
    const char *alias, *name;
};

/* An option that tunes fio's own reporting or threading, and changes no I/O. The command line must
 * know whether it takes a value, or it would take that for the file to write over. */
struct option_ignored {
    const char *name;
    bool needs_value;
};

extern const struct option_row option_rows[];
extern const struct option_alias option_aliases[];
extern const struct option_ignored option_ignored[];
extern const size_t option_row_count, option_alias_count, option_ignored_count;
