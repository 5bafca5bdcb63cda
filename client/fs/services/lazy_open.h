/* Handles that the kernel got without the server being asked, as cache=fast and cache=loose allow.
 *
 * The server opens such a handle when it is first needed, and otherwise after a few milliseconds,
 * so that the file outlives its name. One that is closed by then costs no request at all. */
#pragma once

#include "client/fs/core/request.h"

/* Returns 0 or -ENOMEM. */
int lazy_opens_open(struct fs *fs);

/* For a new handle without a fid. */
void lazy_open_later(struct fs *fs, struct handle *handle);
/* The inode's waiters are woken when it is over, as after a recovery. Returns 0 or -ENOMEM. */
int lazy_open_now(struct fs *fs, struct handle *handle);

/* A check, as in request.h, for a request that could make the file impossible to open: the server
 * has opened all its handles, or failed to. `inode` may be NULL. */
MUST_USE int check_handles_opened(struct request *request, struct inode *inode);
