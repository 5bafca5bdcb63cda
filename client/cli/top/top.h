/* ninepin top: sends Tstatus, once or repeatedly, and prints the answer. See arguments.h for the
 * rules of all commands. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/remote.h"

int command_top(struct remote *remote, const struct arguments *arguments);
