/* The unopened fids that inodes keep, from which requests walk. A file's may be dropped at any
 * time, since fid_lookup.h can find the file again. A directory's stays: its watch ends with it. */
#pragma once

#include "client/fs/core/caller.h"
#include "client/fs/core/fs.h"

/* A fid of the inode that the caller may use but must not open, or NULL. Borrowed. */
struct fid *path_fid_find(const struct fs *fs, const struct inode *inode,
                          const struct caller *caller);
/* Offers an unopened fid that has just been walked to the inode. */
void path_fid_offer(struct fs *fs, struct inode *inode, const struct caller *caller,
                    struct fid *fid);
void path_fid_drop_all(struct fs *fs, struct inode *inode);
/* The server has lost track of the file of that fid. Does nothing unless it is the inode's. */
void path_fid_note_stale(struct fs *fs, struct inode *inode, uint32_t number);

/* Whose attach the caller's fids come from: its uid, or P9_NONUNAME if all share the daemon's. */
uint32_t path_fid_user(const struct fs *fs, const struct caller *caller);
