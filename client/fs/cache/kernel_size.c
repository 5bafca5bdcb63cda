/* Keeps bounds on the kernel's i_size of each file.
 *
 * read(2) has the kernel refresh a file's attributes first. sendfile(2), splice(2),
 * copy_file_range(2) and page faults do not: they trust i_size, which neither the reply to an open
 * nor an invalidation can set. So an open or a lock that finds another size must do more.
 *
 * FUSE_NOTIFY_STORE raises i_size. Only a short read lowers it, and the kernel ignores one that was
 * overtaken by an invalidation or by another short read, and fills the rest with zeros. */
#include "client/fs/cache/rules.h"

/* The kernel notes attr_version before it queues a request, and we see that later still. So a
 * request that arrives this soon after an invalidation may have been made before it. That is likely
 * only after another's change, which is when programs here come to look. */
#define ARRIVAL_DELAY (100 * MILLISECOND)

void kernel_size_note_disturbance(struct inode *inode, uint64_t now)
{
    inode->cached.disturbed_until = now + ARRIVAL_DELAY;
}

void kernel_size_note_exactly(struct cache *cache, struct inode *inode)
{
    uint64_t size = inode->attributes.size;

    inode->cached.kernel_size = (struct size_bounds){size, size, next_sequence(cache)};
}

/* The kernel discards attributes if the inode was invalidated or updated since it asked. */
static bool may_be_discarded(struct cache *cache, struct inode *inode, struct ticket asked)
{
    if (inode->lookups == 0)
        return false;
    return asked.time < inode->cached.disturbed_until ||
           MAX(inode->cached.changed, inode->cached.kernel_size.touched) > asked.sequence ||
           cache->hooks->is_dropping_pages(cache->context, inode, asked.time);
}

void kernel_size_note_reply(struct cache *cache, struct inode *inode, struct ticket asked)
{
    struct size_bounds *bounds = &inode->cached.kernel_size;
    uint64_t size = inode->attributes.size;

    if (may_be_discarded(cache, inode, asked))
        *bounds = (struct size_bounds){MIN(bounds->least, size), MAX(bounds->most, size),
                                       next_sequence(cache)};
    else
        kernel_size_note_exactly(cache, inode);
}

static void widen(struct size_bounds *bounds, struct size_bounds other)
{
    bounds->least = MIN(bounds->least, other.least);
    bounds->most = MAX(bounds->most, other.most);
}

void cache_tell_unordered(struct cache *cache, struct inode *inode, struct size_bounds *possible)
{
    struct size_bounds *bounds = &inode->cached.kernel_size;
    uint64_t size = inode->attributes.size;

    if (inode->lookups == 0)
        kernel_size_note_exactly(cache, inode);
    widen(bounds, (struct size_bounds){.least = size, .most = size});
    widen(possible, *bounds);
}

void cache_note_taken_in(struct cache *cache, struct inode *inode, struct size_bounds possible,
                         uint64_t now)
{
    kernel_size_note_disturbance(inode, now);
    widen(&inode->cached.kernel_size, possible);
    inode->cached.kernel_size.touched = next_sequence(cache);
}

void cache_tell_write(struct inode *inode, uint64_t end)
{
    struct size_bounds *bounds = &inode->cached.kernel_size;

    bounds->least = MAX(bounds->least, end);
    bounds->most = MAX(bounds->most, end);
}

void cache_tell_end(struct cache *cache, struct inode *inode, uint64_t end)
{
    struct size_bounds *bounds = &inode->cached.kernel_size;

    bounds->least = MIN(bounds->least, end);
    bounds->touched = next_sequence(cache);
}

bool cache_size_may_be_short(const struct inode *inode)
{
    return inode->cached.kernel_size.least < inode->attributes.size;
}

bool cache_size_may_be_long(const struct inode *inode)
{
    return inode->cached.kernel_size.most > inode->attributes.size;
}

bool cache_size_may_be_wrong(const struct inode *inode)
{
    return cache_size_may_be_short(inode) || cache_size_may_be_long(inode);
}
