/* Connects the cache, which does no I/O, to the front end and to the state that other modules keep
 * in inodes. */
#pragma once

#include "client/fs/cache/state.h"

/* Their context is the struct fs. */
extern const struct cache_hooks fs_cache_hooks;
