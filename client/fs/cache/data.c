/* The contents of files and the listings of directories. The kernel keeps both in its page cache,
 * with no timeout, so they last until we drop them. */
#include "client/fs/cache/rules.h"
#include "proto/convert.h"

/* What was fetched ahead for a reader stays good for at least this long, unless it changes. */
#define SHORTEST_LIFETIME SECOND

void cache_note_truncation(struct cache *cache, struct inode *inode)
{
    inode->cached.data_changed = next_sequence(cache);
    inode->cached.pages.expires = 0;
}

void cache_note_write(struct cache *cache, struct inode *inode)
{
    cache_note_change(cache, inode);
    inode->cached.written = inode->cached.data_changed = inode->cached.changed;
    inode->cached.pages.expires = 0;
    inode->cached.was_written = true;
    /* The server may clear these bits, and after a write the kernel asks only for size and times.
     */
    if (inode->attributes.mode & (S_ISUID | S_ISGID))
        drop_kernel_attributes(cache, inode);
}

void cache_note_growth(struct inode *inode, uint64_t size)
{
    inode->attributes.size = MAX(inode->attributes.size, size);
}

void cache_note_writer_closed(struct inode *inode)
{
    inode->cached.was_closed = true;
}

bool cache_written_since(const struct inode *inode, struct ticket ticket)
{
    return inode->cached.written > ticket.sequence;
}

bool cache_was_written(const struct inode *inode)
{
    return inode->cached.was_written;
}

void cache_tell_pages(struct inode *inode)
{
    inode->cached.has_pages = true;
}

bool cache_may_have_pages(const struct inode *inode)
{
    return inode->cached.has_pages;
}

bool cache_has_pages(const struct cache *cache, const struct inode *inode, uint64_t now)
{
    return inode->cached.has_pages &&
           (inode->cached.pages.expires > now || cache->policy.mode == CACHE_LOOSE);
}

bool cache_has_data(const struct cache *cache, const struct inode *inode, struct ticket ticket,
                    uint64_t now)
{
    uint64_t expires = expiry_under(cache, watcher_of(inode), ticket);

    return inode->cached.data_changed < ticket.sequence && expires != 0 &&
           now < MAX(expires, ticket.time + SHORTEST_LIFETIME);
}

static bool stamp_fits(const struct page_stamp *pages, const struct p9_attributes *attributes,
                       uint64_t now)
{
    return pages->expires > now && pages->size == attributes->size &&
           p9_time_equals(pages->ctime, attributes->ctime);
}

bool cache_revalidate(struct cache *cache, struct inode *inode,
                      const struct p9_attributes *attributes, struct ticket ticket)
{
    struct page_stamp *pages = &inode->cached.pages;
    bool unchanged = stamp_fits(pages, attributes, ticket.time);
    bool is_undisturbed =
        !cache_changed_since(inode, ticket) && is_trusted(cache, watcher_of(inode), ticket);

    cache_fill_attributes(cache, inode, attributes, ticket);
    if (inode->cached.kernel_may_differ || cache_size_may_be_long(inode) ||
        cache_size_may_be_short(inode))
        drop_kernel_attributes(cache, inode);
    if (unchanged)
        return true;
    /* An equal ctime proves nothing if the next change could fall into the same clock tick. */
    bool is_settled = attributes->valid & P9_GETATTR_SETTLED && cache->policy.mode != CACHE_NONE;
    *pages = (struct page_stamp){attributes->ctime, attributes->size,
                                 is_settled ? ticket.time + WATCHED_LIFETIME : 0,
                                 .is_settled = is_settled};
    if (is_undisturbed && cache_is_vouched(inode, ticket.time))
        pages->expires = inode->cached.vouched_until;
    inode->cached.data_changed = next_sequence(cache);
    return false;
}

void cache_note_reader(struct inode *inode, uint32_t user)
{
    inode->cached.pages.has_reader = true;
    inode->cached.pages.reader = user;
}

bool cache_pages_are_current(const struct inode *inode, uint64_t now)
{
    return cache_is_vouched(inode, now) && cache_has_attributes(inode, now) &&
           stamp_fits(&inode->cached.pages, &inode->attributes, now);
}

bool cache_may_reread(const struct inode *inode, uint32_t user, uint64_t now)
{
    const struct page_stamp *pages = &inode->cached.pages;

    return cache_pages_are_current(inode, now) && pages->has_reader && pages->reader == user &&
           (inode->cached.has_pages || inode->attributes.size == 0);
}

void cache_flush_pages(struct cache *cache, struct inode *inode)
{
    if (inode->cached.has_pages)
        cache->hooks->drop_pages(cache->context, inode);
}

void cache_drop_data(struct cache *cache, struct inode *inode)
{
    inode->cached.data_changed = next_sequence(cache);
    inode->cached.pages.expires = inode->cached.directory.listing_expires = 0;
    cache_flush_pages(cache, inode);
    inode->cached.has_pages = false;
}

void drop_inode(struct cache *cache, struct inode *inode)
{
    cache_drop_attributes(cache, inode);
    /* The pages of a closed file are checked at its next open, if its times can show a change. */
    if (!inode->cached.pages.is_settled)
        inode->cached.pages.expires = 0;
    if (inode_is_directory(inode) || !LIST_EMPTY(&inode->handles))
        cache_drop_data(cache, inode);
}

bool cache_has_listing(const struct inode *directory, uint64_t now)
{
    return directory->cached.directory.listing_expires > now;
}

/* The kernel makes a dentry of each READDIRPLUS entry, so an old one would bring back a name that
 * has gone. */
bool cache_has_entries(const struct cache *cache, const struct inode *directory,
                       struct ticket ticket, bool is_first, uint64_t now)
{
    if (directory->cached.directory.entries_changed > ticket.sequence ||
        cache_changed_since(directory, ticket))
        return false;
    return now < entry_expiry(cache, directory, ticket) ||
           (!is_first && now < ticket.time + SHORTEST_LIFETIME);
}

bool cache_vouches_for_entries(const struct cache *cache, const struct inode *directory,
                               struct ticket ticket, uint64_t now)
{
    return is_trusted(cache, directory, ticket) &&
           cache_has_entries(cache, directory, ticket, true, now);
}

void cache_tell_listing(struct cache *cache, struct inode *directory, struct ticket ticket,
                        bool is_first)
{
    struct directory_state *state = &directory->cached.directory;
    uint64_t expires = entry_expiry(cache, directory, ticket);
    bool is_uncovered = state->watch == WATCH_ACTIVE && !watch_covers(directory, ticket);

    cache_tell_pages(directory);
    state->listing_expires = is_first ? expires : MIN(state->listing_expires, expires);
    track_inode(cache, directory, directory, ticket, expires);
    /* The kernel has yet to store these entries, so they cannot be dropped now. It must instead
     * ask for the attributes before it uses them again, and filling those drops the listing. */
    if (cache->policy.mode != CACHE_NONE && (expires == 0 || is_uncovered)) {
        state->listing_expires = directory->cached.expires = 0;
        drop_kernel_attributes(cache, directory);
    }
}
