/* The attributes of inodes, and free space.
 *
 * What the kernel has is not what the daemon last heard. The kernel notes an inode's attr_version
 * when it asks, and discards the reply if the version has moved since. So of two overlapping
 * replies it keeps whichever it takes in first, and that may be the older. */
#include "client/fs/cache/rules.h"
#include "proto/convert.h"

/* Ends sooner with any change that we make or hear of. */
#define STATFS_LIFETIME (20 * SECOND)

bool cache_has_attributes(const struct inode *inode, uint64_t now)
{
    return inode->cached.expires > now;
}

bool cache_attributes_are_current(const struct inode *inode)
{
    return inode->cached.is_current;
}

bool cache_changed_since(const struct inode *inode, struct ticket ticket)
{
    return inode->cached.changed > ticket.sequence;
}

bool attributes_match(const struct inode *inode, const struct p9_attributes *attributes)
{
    const struct p9_attributes *known = &inode->attributes;

    return known->mode == attributes->mode && known->uid == attributes->uid &&
           known->gid == attributes->gid && known->nlink == attributes->nlink &&
           known->size == attributes->size && p9_time_equals(known->mtime, attributes->mtime) &&
           p9_time_equals(known->ctime, attributes->ctime);
}

static bool has_several_links(const struct p9_attributes *attributes)
{
    return !S_ISDIR(attributes->mode) && attributes->nlink > 1;
}

static bool is_outdated(const struct cache *cache, const struct inode *inode,
                        const struct p9_attributes *attributes, struct ticket ticket)
{
    /* Of two overlapping answers that differ, either may be the older. */
    bool is_contested =
        inode->cached.filled > ticket.sequence && !attributes_match(inode, attributes);
    bool may_have_lost_a_link =
        has_several_links(attributes) && cache->links_changed > ticket.sequence;

    return cache_changed_since(inode, ticket) || is_contested || may_have_lost_a_link;
}

/* New attributes can show that the inode's other facts have gone stale. */
static void outdate_dependents(struct cache *cache, struct inode *inode,
                               const struct p9_attributes *attributes, struct ticket ticket)
{
    const struct p9_attributes *known = &inode->attributes;

    if (known->size != attributes->size || !p9_time_equals(known->mtime, attributes->mtime))
        inode->cached.data_changed = next_sequence(cache);
    /* In this mode every open sends a notice, which the next lookup may have crossed. */
    if (known->size != attributes->size && cache->policy.mode == CACHE_NONE)
        kernel_size_note_disturbance(inode, ticket.time);
    if (!p9_time_equals(known->ctime, attributes->ctime))
        outdate_xattrs(inode, ticket.sequence);
    /* The kernel has no timeout for a listing, but checks the directory's attributes first. */
    if (inode_is_directory(inode) && !cache_has_listing(inode, ticket.time))
        cache_drop_data(cache, inode);
}

void cache_fill_attributes(struct cache *cache, struct inode *inode,
                           const struct p9_attributes *attributes, struct ticket ticket)
{
    struct inode_state *state = &inode->cached;
    struct p9_attributes found = *attributes;

    if (cache_is_ahead(inode))
        return;
    bool lacks_writes = !TAILQ_EMPTY(&inode->writes) || cache_written_since(inode, ticket);
    bool is_good = !lacks_writes && !is_outdated(cache, inode, attributes, ticket);
    uint64_t expires = is_good ? expiry_under(cache, watcher_of(inode), ticket) : 0;

    /* The kernel would take a size from before our writes for a truncation. */
    if (lacks_writes)
        found.size = MAX(found.size, inode->attributes.size);
    if (lacks_writes || !attributes_match(inode, &found)) {
        state->kernel_may_differ = true;
        state->expires = 0;
        state->is_current = state->is_doubted = false;
        state->vouched_until = 0;
    }
    if (is_good && is_trusted(cache, watcher_of(inode), ticket))
        state->vouched_until = expires;
    outdate_dependents(cache, inode, &found, ticket);
    cache->hooks->filled(cache->context, inode, attributes, ticket);
    inode->attributes = found;
    state->filled = next_sequence(cache);
    state->was_written = lacks_writes;
    state->is_current |= is_good;
    state->expires = MAX(state->expires, expires);
    track_inode(cache, inode, watcher_of(inode), ticket, expires);
    if (has_several_links(&found) && !state->is_multiply_linked) {
        LIST_INSERT_HEAD(&cache->multiply_linked, inode, cached.multiply_linked_link);
        state->is_multiply_linked = true;
    }
}

uint64_t cache_tell_attributes(struct cache *cache, struct inode *inode, struct ticket asked)
{
    kernel_size_note_reply(cache, inode, asked);
    return inode->cached.directory.pending_names > 0 ? 0 : inode->cached.expires;
}

uint64_t cache_tell_new_attributes(struct cache *cache, struct inode *inode)
{
    kernel_size_note_exactly(cache, inode);
    inode->cached.kernel_may_differ = false;
    return inode->cached.expires;
}

void outdate_attributes(struct cache *cache, struct inode *inode)
{
    inode->cached.changed = cache->anything_changed = next_sequence(cache);
    outdate_xattrs(inode, inode->cached.changed);
}

void cache_note_change(struct cache *cache, struct inode *inode)
{
    inode->cached.expires = 0;
    inode->cached.is_current = inode->cached.is_doubted = false;
    outdate_attributes(cache, inode);
    cache->hooks->changed(cache->context, inode);
}

void cache_note_result(struct cache *cache, struct inode *inode, const struct p9_attributes *after,
                       struct ticket ticket)
{
    if (!after || !inode_is(inode, after)) {
        cache_note_change(cache, inode);
        return;
    }
    cache_fill_attributes(cache, inode, after, ticket);
    outdate_attributes(cache, inode);
    cache->hooks->changed(cache->context, inode);
}

void drop_kernel_attributes(struct cache *cache, struct inode *inode)
{
    inode->cached.kernel_may_differ = false;
    inode->cached.kernel_size.touched = next_sequence(cache);
    cache->hooks->drop_attributes(cache->context, inode);
}

void unvouch(struct cache *cache, struct inode *inode)
{
    inode->cached.vouched_until = 0;
    inode->cached.changed_by_others = next_sequence(cache);
}

void cache_drop_attributes(struct cache *cache, struct inode *inode)
{
    unvouch(cache, inode);
    cache_note_change(cache, inode);
    drop_kernel_attributes(cache, inode);
}

bool cache_has_statfs(const struct cache *cache, const struct inode *inode, uint64_t now)
{
    return cache->statfs_key == inode->key && cache->statfs_expires > now &&
           cache->anything_changed < cache->statfs_ticket.sequence;
}

void cache_fill_statfs(struct cache *cache, const struct inode *inode, struct ticket ticket)
{
    uint64_t expires = expiry_under(cache, watcher_of(inode), ticket);

    cache->statfs_key = inode->key;
    cache->statfs_ticket = ticket;
    cache->statfs_expires = MIN(expires, ticket.time + STATFS_LIFETIME);
}
