/* Whoever is granted a lock must see all that its last holder did, in any file or directory.
 *
 * For what a watch covers, the Tbarrier in the lock's chain brings the reports in first. Everything
 * else is "uncovered": it is kept on a timeout alone. The dentries of such facts are listed here,
 * and all that have yet to expire are dropped at the next grant. */
#include "client/fs/cache/rules.h"

static void list_dentry(struct cache *cache, struct dentry *dentry)
{
    if (!dentry->cached.is_uncovered)
        TAILQ_INSERT_TAIL(&cache->uncovered, dentry, cached.uncovered_link);
    dentry->cached.is_uncovered = true;
}

static bool is_uncovered(const struct cache *cache, const struct inode *watcher,
                         struct ticket ticket)
{
    return cache->policy.mode == CACHE_AUTO && !barrier_covers(cache, watcher, ticket);
}

void track_dentry(struct cache *cache, struct dentry *dentry, struct ticket ticket,
                  uint64_t expires)
{
    if (is_uncovered(cache, dentry->parent, ticket)) {
        dentry->cached.uncovered_until = MAX(dentry->cached.uncovered_until, expires);
        list_dentry(cache, dentry);
    }
    /* It may be taking the place of the one through which its inode was listed. */
    if (dentry->inode && dentry->inode->cached.uncovered_until > ticket.time)
        list_dentry(cache, dentry);
}

void track_inode(struct cache *cache, struct inode *inode, struct ticket ticket, uint64_t expires)
{
    if (!is_uncovered(cache, watcher_of(inode), ticket))
        return;
    inode->cached.uncovered_until = MAX(inode->cached.uncovered_until, expires);
    if (inode_dentry(inode))
        list_dentry(cache, inode_dentry(inode));
}

static void drop_uncovered_inode(struct cache *cache, struct inode *inode, uint64_t now)
{
    if (inode->cached.uncovered_until <= now)
        return;
    inode->cached.uncovered_until = 0;
    drop_file(cache, inode);
    if (inode_is_directory(inode))
        cache_drop_data(cache, inode);
}

static void drop_uncovered(struct cache *cache, const struct inode *locked, uint64_t now)
{
    cache->lock_granted = next_sequence(cache);
    drop_uncovered_inode(cache, cache->root, now);
    while (!TAILQ_EMPTY(&cache->uncovered)) {
        struct dentry *dentry = TAILQ_FIRST(&cache->uncovered);
        TAILQ_REMOVE(&cache->uncovered, dentry, cached.uncovered_link);
        dentry->cached.is_uncovered = false;
        if (dentry->cached.uncovered_until > now)
            expire_dentry(cache, dentry);
        dentry->cached.uncovered_until = 0;
        if (dentry->inode && dentry->inode != locked)
            drop_uncovered_inode(cache, dentry->inode, now);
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
    if (cache->policy.mode == CACHE_AUTO)
        drop_uncovered(cache, locked, now);
}
