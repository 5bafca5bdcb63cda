/* The parsed command line, with its jobs. It borrows strings from argv and owns the job file. The
 * main thread makes it, and workers only read it. */
#pragma once

#include "client/verify/config/jobfile.h"
#include "client/verify/config/rank.h"
#include "client/verify/engine/engine.h"

enum {
    COMMAND_READY = -1
};

enum command_format {
    COMMAND_DEFAULT_FORMAT,
    COMMAND_TEXT,
    COMMAND_JSON,
};

struct command {
    struct jobfile jobs; /* finalized, and at least one unless `merge` */
    struct engine_server server;
    bool has_server;
    struct rank rank;
    const char *state_path, *output_path; /* either may be NULL */
    const char *plot_path;                /* or NULL */
    uint64_t status_interval;             /* in nanoseconds; 0 for none */
    enum command_format format;
    bool merge;
    char *const *operands;
    size_t operand_count;
};

/* Returns COMMAND_READY, or an exit code after printing the help, the version or a mistake. Call
 * command_free either way. */
int command_parse(struct command *command, int argc, char *argv[]);
void command_free(struct command *command);
