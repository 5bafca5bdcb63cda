/* Looks in neighbouring directories for the file that a stamp was meant for. A stamp has only the
 * CRC of its path, so the search tries each name that it finds.
 *
 * For local files, and any thread. */
#pragma once

#include "client/verify/format/stamp.h"

/* The file at `path` holds `stamp`, which was written by another path. Returns that path, for the
 * caller to free, if it differs from `path` in one directory and its file has not kept its own data
 * either, as it would have if `path` were a copy. Otherwise NULL. */
char *namesake_find_swapped(const char *path, const struct stamp *stamp);
