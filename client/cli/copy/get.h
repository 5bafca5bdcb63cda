/* ninepin get. See arguments.h for the rules of all commands.
 *
 * Every local file is reached with openat(2) and its kin, by one checked name below a directory
 * descriptor and without following symbolic links. So nothing that the server says can lead outside
 * the destination. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/remote.h"

int command_get(struct remote *remote, const struct arguments *arguments);
