/* ninepin kmount: dials the server and hands the socket to the kernel's own 9P client. See
 * arguments.h for the rules of all commands. */
#pragma once

#include "client/cli/base/arguments.h"

/* Takes no remote: it makes its own connection, since the kernel takes that over. */
int command_kmount(const struct arguments *arguments);
