/* Tickets, and for how long an answer may be kept. */
#include "client/fs/cache/rules.h"

#define LOOSE_LIFETIME (3600 * SECOND)
/* Where a watch is possible but did not cover the answer. Asking again soon starts the watch. */
#define BRIEF_LIFETIME (30 * MILLISECOND)

void cache_init(struct cache *cache, const struct cache_hooks *hooks, void *context)
{
    *cache = (struct cache){.hooks = hooks, .context = context};
    TAILQ_INIT(&cache->negative_dentries);
}

void cache_set_policy(struct cache *cache, struct cache_policy policy)
{
    cache->policy = policy;
}

struct ticket cache_begin(struct cache *cache, uint64_t now)
{
    return (struct ticket){next_sequence(cache), now};
}

/* A server runs requests in any order. So the watch covers the chain that began with its Twatch,
 * and what was sent after the reply, but nothing that was sent in between. */
bool watch_covers(const struct inode *directory, struct ticket ticket)
{
    const struct directory_state *state = &directory->cached.directory;

    return state->watch == WATCH_ACTIVE &&
           (ticket.sequence == state->watch_token || ticket.sequence > state->watch_since);
}

/* A dentry from before the watch may be wrong: the file may have moved to a directory whose changes
 * nobody reports. */
bool cache_needs_walk(const struct inode *inode)
{
    const struct dentry *dentry = inode_dentry(inode);

    return !inode_is_directory(inode) && dentry && !dentry->cached.is_watched &&
           dentry->parent->cached.directory.watch == WATCH_ACTIVE;
}

const struct inode *watcher_of(const struct inode *inode)
{
    const struct dentry *dentry = inode_dentry(inode);

    /* inotify does not tell a directory's parent when entries change its times. */
    if (inode_is_directory(inode))
        return inode;
    return dentry && !cache_needs_walk(inode) ? dentry->parent : NULL;
}

bool barrier_covers(const struct cache *cache, const struct inode *directory, struct ticket ticket)
{
    return cache->policy.has_barrier && directory && watch_covers(directory, ticket);
}

static bool trusts(const struct cache *cache, bool is_watched)
{
    return cache->policy.pipelines && (cache->policy.mode == CACHE_LOOSE || is_watched);
}

bool is_trusted(const struct cache *cache, const struct inode *directory, struct ticket ticket)
{
    return trusts(cache, barrier_covers(cache, directory, ticket));
}

bool is_dentry_trusted(const struct cache *cache, const struct dentry *dentry)
{
    return trusts(cache, dentry->cached.is_watched);
}

uint64_t expiry_under(const struct cache *cache, const struct inode *directory,
                      struct ticket ticket)
{
    if (cache->policy.mode == CACHE_NONE)
        return 0;
    if (cache->policy.mode == CACHE_LOOSE)
        return ticket.time + LOOSE_LIFETIME;
    if (ticket.sequence < cache->lock_granted && !barrier_covers(cache, directory, ticket))
        return 0;
    if (directory && watch_covers(directory, ticket))
        return ticket.time + WATCHED_LIFETIME;
    bool is_refused = directory && directory->cached.directory.watch == WATCH_REFUSED;
    if (is_refused || !cache->policy.has_watches)
        return ticket.time + UNWATCHED_LIFETIME;
    return ticket.time + BRIEF_LIFETIME;
}

uint64_t entry_expiry(const struct cache *cache, const struct inode *directory,
                      struct ticket ticket)
{
    if (directory->cached.directory.entries_changed > ticket.sequence)
        return 0;
    return expiry_under(cache, directory, ticket);
}
