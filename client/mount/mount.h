/* The daemon's run, from connecting to unmounting. */
#pragma once

#include "client/mount/options.h"

/* Returns the status to exit with. */
int mount_run(const struct options *options);
