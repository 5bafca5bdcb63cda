/* Parses the command line, and combines it with the configuration file into settings. It is kept,
 * because it overrides the file at every reload. On the main thread. */
#pragma once

#include "server/config/settings.h"

struct flag {
    const struct setting *setting;
    const char *value;
};

/* Borrows from argv. */
struct options {
    const char *config_path;
    struct state_bytes config_text; /* if this has data, it stands in for the file */
    bool check;
    pid_t to_reload, to_upgrade; /* another server's, or 0 */
    struct flag *flags;
    size_t flag_count;
    char *const *operands;
    size_t operand_count;
};

#define OPTIONS_PROCEED (-1)

/* Returns OPTIONS_PROCEED or an exit status. Either way, options_destroy must follow. */
int options_parse(struct options *options, int argc, char *argv[]);
void options_destroy(struct options *options);

/* Reads the configuration file, if there is one, and applies the command line on top. Returns
 * OPTIONS_PROCEED and new settings, or logs why not and returns an exit status. */
int options_load(const struct options *options, struct privsep *privsep,
                 struct settings **settings);
