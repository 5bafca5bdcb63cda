/* The names in a remote directory, each checked to be a name and no path. */
#pragma once

#include "client/cli/base/remote.h"

struct name_list {
    const char **names; /* in byte order, without "." and ".." */
    size_t count;
    char *text; /* what `names` points into */
};

/* Blocks. `fid` stays unopened. A listing that holds a bad name or goes round in a circle is
 * -EPROTO, and one of more than 256 MiB is -E2BIG. name_list_free is due either way. */
int name_list_read(struct name_list *list, struct remote *remote, uint32_t fid);
void name_list_free(struct name_list *list);
