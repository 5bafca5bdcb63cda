/* The parsed command line, which main.c hands to a command. It borrows its strings from argv.
 *
 * Every command borrows the arguments and an open remote, logs its own errors, and returns the exit
 * status. */
#pragma once

#include "client/rpc/session.h"

enum top_format {
    TOP_LIVE,
    TOP_ONCE,
    TOP_JSON,
    TOP_PROMETHEUS,
};

/* The command line. The strings are borrowed from argv. */
struct arguments {
    struct session_options session;
    uint64_t timeout; /* in seconds; 0 for none */
    char **operands;  /* those after the address */
    size_t operand_count;

    bool long_listing;
    bool recursive;
    bool sync;
    enum top_format format;
    uint64_t interval; /* in seconds */
    uint64_t client_id;
    char **mount_options; /* each -o, in order, then NULL */
};
