/* ninepin exports and ninepin disconnect, which need a ninepind and no export. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/remote.h"

int command_exports(struct remote *remote, const struct arguments *arguments);
int command_disconnect(struct remote *remote, const struct arguments *arguments);
