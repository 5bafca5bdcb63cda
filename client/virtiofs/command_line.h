/* The command line of ninepin-virtiofsd: its own options, and those that callers give virtiofsd. */
#pragma once

#include "client/virtiofs/options.h"

enum {
    OPTIONS_PROCEED = -1,
};

/* Returns OPTIONS_PROCEED or, having said why, the status to exit with. Changes argv's strings. */
int command_line_parse(struct options *options, int argc, char *argv[]);
