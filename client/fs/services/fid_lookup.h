/* Gets a fid for an inode. An inode need not have one: it may have come from a listing, or from
 * before a reconnection. It is then walked to by its names, and what turns up is checked to be the
 * same file. */
#pragma once

#include "client/fs/core/request.h"

/* A fid for `inode` that the request holds, and must not open. This is a check as in request.h, and
 * may use the request's chain, so it comes before any step is added. */
struct fid *fid_lookup(struct request *request, struct inode *inode);
/* Adds steps that walk to a name and get its attributes. Returns the new fid. Also a check. */
struct fid *fid_lookup_name(struct request *request, struct inode *directory, const char *name);
/* As fid_lookup_name, by the inode's latest name, which it must have. */
struct fid *fid_lookup_by_name(struct request *request, struct inode *inode);
/* For the finish of that chain: 0 if it found the inode, -ESTALE if the name has passed to
 * something else or nothing (it is then dropped), or else `error`. */
int fid_lookup_confirm(struct request *request, const struct fid *fid, int error);

/* Walks to the inode's latest name in the background, and drops the name if that leads elsewhere.
 */
void fid_lookup_check_name(struct mount *mount, struct inode *inode);

/* Offers an unopened fid that the request has made for `inode`. */
void fid_lookup_adopt(struct request *request, struct inode *inode, struct fid *fid);
void fid_lookup_drop(struct mount *mount, struct inode *inode);
/* The server has lost track of the file of one of the request's fids. */
void fid_lookup_note_stale(struct request *request, uint32_t number);
