/* The paths that commands take as operands. For the program's one thread; nothing is kept. */
#pragma once

#include "client/cli/base/remote.h"

/* Blocks, and gives a new fid and its attributes, or else P9_NOFID. Every path starts at the
 * export's root. A symbolic link in last place is followed if `follow` is set or a slash comes
 * after it. A path that would leave the export is -EXDEV. */
int path_resolve(struct remote *remote, const char *path, bool follow, uint32_t *fid,
                 struct p9_attributes *attributes);

/* Splits a local or remote path into its directory and its last name. The name is empty if the
 * path has none of its own, as with "/", "." and "a/..". Returns 0 or -ENAMETOOLONG. */
int path_split(const char *path, char directory[PATH_MAX], char name[NAME_MAX + 1]);
