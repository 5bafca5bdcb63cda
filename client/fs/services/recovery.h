/* Opens files again on a new connection, by name, and regains their locks. While a locked file is
 * being recovered, all other requests wait: see check_online. */
#pragma once

#include "client/fs/core/steps.h"

/* For a new connection: starts recovering all the inode's handles. */
void recovery_start(struct fs *fs, struct inode *inode);

/* A check, as in request.h: sets `*fid` to the handle's open fid, which the request then holds. If
 * that was of a lost connection, it waits for the handle to be recovered. */
MUST_USE int check_open_fid(struct request *request, struct handle *handle, struct fid **fid);
