/* What the cache's own files share. Nothing outside this folder includes it. */
#pragma once

#include "client/fs/cache/cache.h"
#include "common/base.h"

/* Some changes raise no inotify event, so even what a watch covers expires. */
#define WATCHED_LIFETIME (60 * SECOND)
#define UNWATCHED_LIFETIME SECOND

static inline uint64_t next_sequence(struct cache *cache)
{
    return ++cache->sequence;
}

/* lifetime.c */

/* Whether the directory's watch was sure to be in place when the ticket's question was answered. */
bool watch_covers(const struct inode *directory, struct ticket ticket);
/* The directory whose watch hears of changes to the inode's attributes and data, or NULL. */
const struct inode *watcher_of(const struct inode *inode);
/* Whether a Tbarrier brings in all changes to what that watch covers. `directory` may be NULL. */
bool barrier_covers(const struct cache *cache, const struct inode *directory, struct ticket ticket);
/* Whether the mode lets what was learned under the ticket stand in for the server's own answer, as
 * at an open. `directory` is as for expiry_under. */
bool is_trusted(const struct cache *cache, const struct inode *directory, struct ticket ticket);
bool is_dentry_trusted(const struct cache *cache, const struct dentry *dentry);
/* When a fact expires that the watch of `directory`, which may be NULL, would hear of. */
uint64_t expiry_under(const struct cache *cache, const struct inode *directory,
                      struct ticket ticket);
/* The same for an entry of the directory, which any change in there outdates. */
uint64_t entry_expiry(const struct cache *cache, const struct inode *directory,
                      struct ticket ticket);

/* attributes.c */

bool attributes_match(const struct inode *inode, const struct p9_attributes *attributes);
/* Outdates the tickets for the inode's attributes, but keeps those that it has. */
void outdate_attributes(struct cache *cache, struct inode *inode);
/* Another has changed the inode, or may have. */
void unvouch(struct cache *cache, struct inode *inode);
/* Has the kernel ask for the attributes again. Ours stay as they are. */
void drop_kernel_attributes(struct cache *cache, struct inode *inode);

/* data.c */

/* It may have changed in any way. */
void drop_inode(struct cache *cache, struct inode *inode);

/* kernel_size.c */

void kernel_size_note_reply(struct cache *cache, struct inode *inode, struct ticket asked);
void kernel_size_note_disturbance(struct inode *inode, uint64_t now);
void kernel_size_note_exactly(struct cache *cache, struct inode *inode);

/* names.c */

/* Records that the name leads to entry->inode, and sets entry->name_expires. */
int fill_name(struct cache *cache, struct inode *parent, const char *name, bool is_ours,
              struct ticket ticket, struct cache_entry *entry);
/* Has the kernel look the name up again, where that can be done without harm. */
void expire_dentry(struct cache *cache, const struct dentry *dentry);

/* xattrs.c */

/* Forgets what is known, and outdates the tickets from before that sequence number. */
void outdate_xattrs(struct inode *inode, uint64_t sequence);

/* barrier.c */

/* Call these for each fact that is kept, with its expiry. `watcher` is as for expiry_under. */
void track_dentry(struct cache *cache, struct dentry *dentry, struct ticket ticket,
                  uint64_t expires);
void track_inode(struct cache *cache, struct inode *inode, const struct inode *watcher,
                 struct ticket ticket, uint64_t expires);
