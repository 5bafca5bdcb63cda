/* The commands of the ninepin program. Each logs its own errors and returns the exit status. */
#pragma once

#include "client/cli/base/remote.h"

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
    uint64_t interval;    /* in seconds */
    char **mount_options; /* each -o, in order, then NULL */
};

int command_ls(struct remote *remote, const struct arguments *arguments);
int command_stat(struct remote *remote, const struct arguments *arguments);
int command_cat(struct remote *remote, const struct arguments *arguments);
int command_get(struct remote *remote, const struct arguments *arguments);
int command_put(struct remote *remote, const struct arguments *arguments);
int command_top(struct remote *remote, const struct arguments *arguments);

/* Makes its own connection, since the kernel takes it over. */
int command_kmount(const struct arguments *arguments);
