/* ninepin ls, stat and cat. See arguments.h for the rules of all commands. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/remote.h"

int command_ls(struct remote *remote, const struct arguments *arguments);
int command_stat(struct remote *remote, const struct arguments *arguments);
int command_cat(struct remote *remote, const struct arguments *arguments);
