/* The names in a remote directory, each checked to be a name and no path. */
#pragma once

#include "client/cli/base/remote.h"

struct listing {
    const char **names; /* in byte order, without "." and ".." */
    size_t count;
    char *text; /* what `names` points into */
};

/* Blocks. `fid` stays unopened. A listing that holds a bad name or goes round in a circle is
 * -EPROTO, and one of more than 256 MiB is -E2BIG. listing_free is due either way. */
int listing_read(struct listing *listing, struct remote *remote, uint32_t fid);
void listing_free(struct listing *listing);
