/* What may be believed, by the kernel and by us, and for how long.
 *
 * Every fact is dated by when it was asked for. Replies and reports of changes can overtake each
 * other, so a fact that was asked for before the last known change is used once and not kept. */
#pragma once

#include "client/fs/core/request.h"

/* Some changes raise no event, so even what is vouched for expires. */
#define CACHE_VOUCHED_LIFETIME (60 * SECOND)
#define CACHE_UNVOUCHED_LIFETIME SECOND

/* How long a fact about the inode, asked for at that time, may be kept. */
uint64_t cache_lifetime(const struct mount *mount, const struct inode *inode, uint64_t asked);
/* Until when an entry of the directory may be kept; 0 if not at all. */
uint64_t cache_entry_expiry(const struct mount *mount, const struct inode *directory,
                            uint64_t asked);
/* An expiry as one of the kernel's timeouts. */
double cache_timeout(uint64_t expires);

bool cache_matches(const struct inode *inode, const struct p9_attributes *attributes);
void cache_learn(struct mount *mount, struct inode *inode, const struct p9_attributes *attributes,
                 uint64_t asked);
/* The inode's attributes as the kernel should see them. */
struct stat cache_stat(const struct mount *mount, const struct inode *inode);

/* Records that a name leads to a file with these attributes, and describes it for the kernel. The
 * inode gets a lookup, which must be forgotten if the kernel does not get `entry`. Returns 0 or a
 * negative errno. */
int cache_enter(struct mount *mount, struct inode *directory, const char *name,
                const struct p9_attributes *attributes, uint64_t asked,
                struct fuse_entry_param *entry);
/* Comes before recording what the server says a name leads to, which may be NULL. The report of
 * the change will find the name up to date, so the file that lost it is dealt with here. */
void cache_note_successor(struct mount *mount, struct inode *directory, const char *text,
                          const struct inode *successor);
/* Ends a request with the entry that `fid`, which it has walked to, is in its directory. */
void cache_answer_entry(struct request *request, const char *name, struct fid *fid);

/* Our own changes, of which the kernel knows. */
void cache_note_change(struct mount *mount, struct inode *inode);
void cache_note_write(struct mount *mount, struct inode *inode);
/* As cache_note_change, but keeps what the chain's Tgetattr of `fid`, if any, said afterwards. */
void cache_note_result(struct request *request, struct inode *inode, const struct fid *fid);
/* A chain that changes a directory's entries ends with cache_step_refresh, and its finish calls
 * cache_note_entries. */
void cache_step_refresh(struct request *request, const struct fid *fid);
void cache_note_entries(struct request *request, struct inode *directory, const struct fid *fid);

/* Compares fresh attributes with those that the kernel's pages are known to match, and learns them.
 * If it returns false the pages must be dropped. */
bool cache_revalidate(struct mount *mount, struct inode *inode,
                      const struct p9_attributes *attributes, uint64_t asked);

/* Others' changes, of which the kernel must be told. */
void cache_drop_attributes(struct mount *mount, struct inode *inode);
void cache_drop_data(struct mount *mount, struct inode *inode);
/* Frees `name`. */
void cache_drop_name(struct mount *mount, struct dentry *name);
/* Has the kernel look the name up again, where that can be done without harm. */
void cache_expire_name(struct mount *mount, const struct dentry *name);
/* The same after a request has made, moved or removed a name without the kernel's knowledge. */
void cache_expire_text(struct mount *mount, struct inode *directory, const char *text);
/* The file may have changed. */
void cache_distrust_file(struct mount *mount, struct inode *inode);
/* Drops all that rested on the server's vouching for a directory. Frees no inode. */
void cache_distrust(struct mount *mount, struct inode *directory);
