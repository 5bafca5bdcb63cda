/* The names in a remote directory, read with Treaddir. Each has passed p9_name_check, so none can
 * be a path that leads elsewhere. For the program's one thread. A list owns its names. */
#pragma once

#include "client/cli/base/remote.h"

struct name_list {
    const char **names; /* in byte order, without "." and ".." */
    size_t count;
    char *text; /* what `names` points into */
};

/* Blocks. Opens a clone, so `fid` stays unopened. Returns -EPROTO for a bad name or for offsets
 * that loop, and -E2BIG for more than 256 MiB of entries. Call name_list_free either way. */
int name_list_read(struct name_list *list, struct remote *remote, uint32_t fid);
void name_list_free(struct name_list *list);
