/* Whoever is granted a lock must see all that its last holder did, in any file or directory.
 *
 * For what a watch covers, the Tbarrier in the lock's chain brings the reports in first. Everything
 * else is "uncovered": it is kept on a timeout alone. Such dentries and inodes are listed here,
 * and all that have yet to expire are dropped at the next grant. */
#include "client/fs/cache/rules.h"

static bool is_uncovered(const struct cache *cache, const struct inode *watcher,
                         struct ticket ticket)
{
    return cache_mode_is_coherent(cache->policy.mode) && !barrier_covers(cache, watcher, ticket);
}

void track_dentry(struct cache *cache, struct dentry *dentry, struct ticket ticket,
                  uint64_t expires)
{
    if (!is_uncovered(cache, dentry->parent, ticket))
        return;
    if (!dentry->cached.is_uncovered)
        LIST_INSERT_HEAD(&cache->uncovered_dentries, dentry, cached.uncovered_link);
    dentry->cached.is_uncovered = true;
    dentry->cached.uncovered_until = MAX(dentry->cached.uncovered_until, expires);
}

void track_inode(struct cache *cache, struct inode *inode, const struct inode *watcher,
                 struct ticket ticket, uint64_t expires)
{
    if (!is_uncovered(cache, watcher, ticket))
        return;
    if (!inode->cached.is_uncovered)
        LIST_INSERT_HEAD(&cache->uncovered_inodes, inode, cached.uncovered_link);
    inode->cached.is_uncovered = true;
    inode->cached.uncovered_until = MAX(inode->cached.uncovered_until, expires);
}

static void drop_uncovered(struct cache *cache, const struct inode *locked, uint64_t now)
{
    cache->lock_granted = next_sequence(cache);
    while (!LIST_EMPTY(&cache->uncovered_dentries)) {
        struct dentry *dentry = LIST_FIRST(&cache->uncovered_dentries);
        LIST_REMOVE(dentry, cached.uncovered_link);
        dentry->cached.is_uncovered = false;
        if (dentry->cached.uncovered_until > now)
            expire_dentry(cache, dentry);
        dentry->cached.uncovered_until = 0;
    }
    for (struct inode *next, *inode = LIST_FIRST(&cache->uncovered_inodes); inode; inode = next) {
        next = LIST_NEXT(inode, cached.uncovered_link);
        if (inode == locked)
            continue;
        LIST_REMOVE(inode, cached.uncovered_link);
        inode->cached.is_uncovered = false;
        if (inode->cached.uncovered_until > now)
            drop_inode(cache, inode);
        inode->cached.uncovered_until = 0;
    }
}

void cache_note_lock(struct cache *cache, struct inode *locked,
                     const struct p9_attributes *attributes, struct ticket ticket, uint64_t now)
{
    if (!attributes || !inode_is(locked, attributes)) {
        cache_drop_attributes(cache, locked);
        cache_drop_data(cache, locked);
    } else if (!cache_revalidate(cache, locked, attributes, ticket)) {
        cache_flush_pages(cache, locked);
    }
    if (cache_mode_is_coherent(cache->policy.mode))
        drop_uncovered(cache, locked, now);
}
