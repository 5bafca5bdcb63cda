/* Checks before mounting, and mount flags. Each function logs why, if it returns false. */
#pragma once

#include "client/mount/options.h"

/* Makes the path canonical. */
bool mountpoint_find(const char *given, char path[PATH_MAX]);
bool mountpoint_check_device(const char *mountpoint);
/* Inside its own export a mount would contain itself without end, and wait for itself. `root` is
 * the export's. */
bool mountpoint_check_outside(const char *mountpoint, const struct p9_attributes *root);

/* -o remount: gives a mount that is there the flags in the options. */
bool mountpoint_remount(const struct options *options);
/* Adds to a new mount the flags that libfuse cannot pass on. */
bool mountpoint_add_flags(const char *mountpoint, const struct options *options);
