/* Turns what the cache has of an inode into answers for the kernel. */
#pragma once

#include "client/fs/core/request.h"

/* The inode's attributes as the kernel should see them. */
struct attributes_answer describe_attributes(const struct fs *fs, const struct inode *inode,
                                             uint64_t expires);
/* These three answer with the attributes of the request's inode, as ANSWER_ATTRIBUTES or
 * ANSWER_STATX. The last two tell the cache, and return a status. */
void answer_attributes_until(struct request *request, enum answer_kind kind, uint64_t expires);
MUST_USE int answer_attributes(struct request *request, enum answer_kind kind);
/* The server has lost a file that was removed or replaced. If that is still open, fstat must work
 * all the same, and gets what was last known. */
MUST_USE int answer_for_lost_file(struct request *request, enum answer_kind kind);

struct entry_answer describe_entry(const struct fs *fs, const struct cache_entry *entry);
/* Answers a lookup, or a request that made a name. `fid` has been walked to the entry's inode, or
 * is NULL. */
void answer_entry(struct request *request, const struct cache_entry *entry, struct fid *fid);
