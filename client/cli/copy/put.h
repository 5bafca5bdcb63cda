/* ninepin put. See arguments.h for the rules of all commands.
 *
 * A file is written under a temporary name, and renamed when it is complete. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/remote.h"

int command_put(struct remote *remote, const struct arguments *arguments);
