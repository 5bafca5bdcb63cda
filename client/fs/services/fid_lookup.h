/* Gets a fid for an inode. An inode need not have one: it may have come from a listing, or from
 * before a reconnection. It is then walked to by its dentries, and what turns up is checked to be
 * the same file.
 *
 * The first three are checks as in request.h, and set `*fid` when READY. The request holds that
 * fid. They may send a chain of their own, so they come before any step is added. */
#pragma once

#include "client/fs/core/steps.h"

/* A fid of the inode, which must not be opened. */
MUST_USE int fid_lookup(struct request *request, struct inode *inode, struct fid **fid);
/* Adds steps that walk to a name and get its attributes. `name` is borrowed until the finish. */
MUST_USE int fid_lookup_name(struct request *request, struct inode *directory, const char *name,
                             struct fid **fid);
/* The same by the inode's latest dentry; -ESTALE if it has none. */
MUST_USE int fid_lookup_by_name(struct request *request, struct inode *inode, struct fid **fid);
/* For the finish of that last chain: 0 if it found the inode, -ESTALE if the name has passed to
 * something else or nothing (the dentry is then dropped), or else `error`. */
int fid_lookup_confirm(struct request *request, const struct fid *fid, int error);

/* Walks to the inode's latest dentry in the background, and drops that if it leads elsewhere.
 * With a NULL caller it acts for the daemon's own user. */
void fid_lookup_verify_dentry(struct fs *fs, struct inode *inode, const struct caller *caller);
