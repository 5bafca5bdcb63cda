/* Has the server watch every directory that the kernel is told of, while events are being raised.
 * inotify_add_watch(2) sends a FUSE daemon nothing, so any of them may have a watcher. */
#pragma once

#include "client/fs/core/request.h"

/* Whether the inode is such a directory, and the server has yet to answer a Twatch for it. */
bool directory_watch_is_missing(const struct fs *fs, const struct inode *inode);
/* A check, which passes when the watch has been asked for. It also fetches the attributes. */
MUST_USE int check_directory_watch(struct request *request, struct inode *directory);
/* Call it when the caller of `cause` is told of an inode. Asks for a missing watch in the
 * background. Returns false if too many are under way; the kernel should then have to look the
 * directory up before it uses it. */
bool directory_watch_soon(struct request *cause, struct inode *inode);
