/* Changes of ours that are in the pipeline, and so may have returned before the server has them.
 *
 * While one is pending on an inode, the inode is ahead of the server: its attributes are what the
 * changes are predicted to leave, nothing that is fetched replaces them, and the kernel may not
 * keep them. While names are pending in a directory, in any mode, its own attributes may lag. */
#include "client/fs/cache/rules.h"

#include <errno.h>

bool cache_is_vouched(const struct inode *inode, uint64_t now)
{
    return inode->cached.vouched_until > now;
}

bool cache_is_ahead(const struct inode *inode)
{
    return inode->cached.pending_changes > 0;
}

void cache_begin_change(struct cache *cache, struct inode *inode)
{
    inode->cached.pending_changes++;
    cache_note_change(cache, inode);
}

void cache_end_change(struct cache *cache, struct inode *inode)
{
    inode->cached.pending_changes--;
    cache_note_change(cache, inode);
}

void cache_begin_name_change(struct cache *cache, struct inode *directory)
{
    directory->cached.directory.pending_names++;
    directory->cached.directory.entries_changed = next_sequence(cache);
    directory->cached.directory.listing_expires = 0;
}

void cache_end_name_change(struct inode *directory)
{
    directory->cached.directory.pending_names--;
}

struct ticket cache_renew(struct cache *cache, const struct inode *inode, struct ticket ticket)
{
    const struct inode *watcher = watcher_of(inode);
    bool is_covered =
        cache->policy.mode == CACHE_LOOSE || (watcher && watch_covers(watcher, ticket));

    if (!is_covered || inode->cached.changed_by_others > ticket.sequence)
        return ticket;
    return cache_begin(cache, ticket.time);
}

void cache_predict_setattr(struct cache *cache, struct inode *inode,
                           const struct p9_tsetattr *change)
{
    struct p9_attributes *attributes = &inode->attributes;

    if (change->valid & P9_SETATTR_MODE)
        attributes->mode = (attributes->mode & S_IFMT) | (change->mode & ALLPERMS);
    if (change->valid & P9_SETATTR_UID)
        attributes->uid = change->uid;
    if (change->valid & P9_SETATTR_GID)
        attributes->gid = change->gid;
    if (change->valid & P9_SETATTR_SIZE) {
        attributes->size = change->size;
        cache_note_truncation(cache, inode);
    }
}

int cache_note_to_be_made(struct cache *cache, struct inode *parent, const char *name,
                          const struct p9_attributes *predicted, uint64_t now,
                          struct cache_entry *entry)
{
    struct inode *inode = inode_new_unhashed(cache, predicted);

    if (!inode)
        return -ENOMEM;
    inode->existence = INODE_TO_BE_MADE;
    *entry = (struct cache_entry){.inode = inode};
    int error = fill_name(cache, parent, name, true, cache_begin(cache, now), entry);
    if (!error) {
        inode->cached.vouched_until = entry->name_expires;
        kernel_size_note_exactly(cache, inode);
        inode->lookups++;
    }
    inode_release(cache, inode);
    return error;
}

void cache_note_made(struct cache *cache, struct inode *inode, const struct p9_attributes *found)
{
    struct p9_attributes known = *found;

    if (cache_is_ahead(inode)) {
        known.mode = inode->attributes.mode;
        known.uid = inode->attributes.uid;
        known.gid = inode->attributes.gid;
        known.size = inode->attributes.size;
    }
    inode->existence = INODE_EXISTS;
    inode_become(cache, inode, &known);
}

void cache_note_never_made(struct cache *cache, struct inode *inode)
{
    inode->existence = INODE_NEVER_MADE;
    inode->attributes.nlink = 0;
    cache_lose_watch(cache, inode);
    cache_note_touched(cache, inode);
    cache_drop_attributes(cache, inode);
    while (inode_dentry(inode))
        cache_drop_dentry(cache, inode_dentry(inode));
}

void cache_drop_name(struct cache *cache, struct inode *parent, const char *name)
{
    struct dentry *dentry = dentry_find(cache, parent, name);

    cache_note_touched(cache, parent);
    drop_inode(cache, parent);
    if (dentry)
        cache_drop_dentry(cache, dentry);
    else
        cache->hooks->drop_name(cache->context, parent, name, false);
}
