/* Turns what the cache has of an inode into answers for the kernel. */
#pragma once

#include "client/fs/core/request.h"

/* The inode's attributes as the kernel should see them. */
struct attributes_answer describe_attributes(const struct fs *fs, const struct inode *inode,
                                             uint64_t expires);
struct entry_answer describe_entry(const struct fs *fs, const struct cache_entry *entry);
/* Answers a lookup, or a request that made a name. `fid` has been walked to the entry's inode, or
 * is NULL. */
void answer_entry(struct request *request, const struct cache_entry *entry, struct fid *fid);
