/* Free space, which is kept for a while. */
#pragma once

#include "client/mount/mount.h"

/* Before mounting. Blocks for the figures that df gets if the server goes silent before it asks. */
void statfs_fetch_first(struct mount *mount);
