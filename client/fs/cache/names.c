/* Dentries, positive and negative.
 *
 * A change report is compared with our dentry, so ours must match any that the kernel still trusts.
 * Whenever one of ours is replaced or removed behind the kernel's back, the kernel's is expired. */
#include "client/fs/cache/rules.h"

enum {
    MAX_NEGATIVE_DENTRIES = 65536, /* the kernel does not say when it forgets one */
};

/* FUSE_EXPIRE_ONLY has the kernel look a name up again, and keep its dentry if the answer is the
 * same. Without it a dentry can only be dropped, which for a directory detaches the mounts below it
 * and cuts off the processes inside. */
static void expire(struct cache *cache, struct inode *parent, const char *name,
                   const struct inode *inode)
{
    if (cache->policy.can_expire || !inode || !inode_is_directory(inode))
        cache_expire_name(cache, parent, name);
}

void cache_expire_name(struct cache *cache, struct inode *parent, const char *name)
{
    cache->hooks->drop_name(cache->context, parent, name, cache->policy.can_expire);
}

void expire_dentry(struct cache *cache, const struct dentry *dentry)
{
    expire(cache, dentry->parent, dentry->name, dentry->inode);
}

void cache_drop_dentry(struct cache *cache, struct dentry *dentry)
{
    /* A rename that we have yet to answer may have put a file in place of the negative dentry. */
    bool expire_only = !dentry->inode && cache->policy.can_expire;

    cache->hooks->drop_name(cache->context, dentry->parent, dentry->name, expire_only);
    if (dentry->inode)
        cache_drop_attributes(cache, dentry->inode);
    dentry_remove(cache, dentry);
}

static void limit_negative_dentries(struct cache *cache)
{
    if (cache->negative_count > MAX_NEGATIVE_DENTRIES)
        cache_drop_dentry(cache, TAILQ_FIRST(&cache->negative_dentries));
}

/* Comes before recording that a name leads to `successor`, which may be NULL. The report of that
 * change will find our dentry up to date, so what it would have done is done here. */
static void retire_predecessors(struct cache *cache, struct inode *parent, const char *name,
                                const struct inode *successor, bool is_ours, struct ticket ticket)
{
    const struct dentry *old = dentry_find(cache, parent, name);

    if (old && old->inode == successor)
        return;
    if (old && old->inode)
        cache_drop_attributes(cache, old->inode);
    if (old && !is_ours && old->cached.expires > ticket.time)
        expire(cache, parent, name, successor);
    /* A directory has one name, so this takes its last one away. */
    const struct dentry *last =
        successor && inode_is_directory(successor) ? inode_dentry(successor) : NULL;
    if (last && last->cached.expires > ticket.time)
        expire_dentry(cache, last);
}

void cache_confirm_dentry(struct dentry *dentry, struct ticket ticket)
{
    const struct inode *parent = dentry->parent;

    if (watch_covers(parent, ticket) && parent->cached.directory.entries_changed < ticket.sequence)
        dentry->cached.is_watched = true;
}

/* Returns until when the kernel may trust the dentry. */
static uint64_t tell_dentry(struct cache *cache, struct dentry *dentry, struct ticket ticket)
{
    uint64_t expires = entry_expiry(cache, dentry->parent, ticket);

    cache_confirm_dentry(dentry, ticket);
    dentry->cached.is_told = true;
    dentry->cached.expires = MAX(dentry->cached.expires, expires);
    track_dentry(cache, dentry, ticket, expires);
    return expires;
}

int fill_name(struct cache *cache, struct inode *parent, const char *name, bool is_ours,
              struct ticket ticket, struct cache_entry *entry)
{
    struct dentry *dentry;

    retire_predecessors(cache, parent, name, entry->inode, is_ours, ticket);
    int error = dentry_set(cache, parent, name, entry->inode, &dentry);
    if (error)
        return error;
    cache_add_name(cache, parent, p9_string_of(name));
    dentry->cached.is_ours |= is_ours;
    entry->name_expires = tell_dentry(cache, dentry, ticket);
    /* The change that outdated the name may have been to this very file. */
    if (entry->name_expires == 0)
        entry->inode->cached.changed =
            MAX(entry->inode->cached.changed, parent->cached.directory.entries_changed);
    return 0;
}

static int fill(struct cache *cache, struct inode *parent, const char *name, bool is_ours,
                const struct p9_attributes *attributes, struct ticket ticket,
                struct cache_entry *entry)
{
    struct inode *inode;
    int error = inode_obtain(cache, attributes, &inode);

    if (error)
        return error;
    *entry = (struct cache_entry){.inode = inode};
    if (name)
        error = fill_name(cache, parent, name, is_ours, ticket, entry);
    if (!error) {
        cache_fill_attributes(cache, inode, attributes, ticket);
        entry->attributes_expire = cache_tell_attributes(cache, inode, ticket);
        inode->lookups++;
        inode->is_aside = false;
    }
    inode_release(cache, inode);
    return error;
}

int cache_fill_entry(struct cache *cache, struct inode *parent, const char *name,
                     const struct p9_attributes *attributes, struct ticket ticket,
                     struct cache_entry *entry)
{
    return fill(cache, parent, name, false, attributes, ticket, entry);
}

bool cache_tell_entry(struct cache *cache, struct inode *parent, const char *name,
                      struct ticket asked, struct cache_entry *entry)
{
    const struct dentry *dentry = dentry_find(cache, parent, name);

    if (!dentry || !dentry->inode || !dentry->cached.is_watched ||
        dentry->cached.expires <= asked.time || !cache_has_attributes(dentry->inode, asked.time))
        return false;
    *entry = (struct cache_entry){dentry->inode, dentry->cached.expires,
                                  cache_tell_attributes(cache, dentry->inode, asked)};
    dentry->inode->lookups++;
    dentry->inode->is_aside = false;
    return true;
}

struct inode *cache_vouched_entry(const struct cache *cache, struct inode *parent, const char *name,
                                  uint64_t now)
{
    const struct dentry *dentry = dentry_find(cache, parent, name);

    return dentry && dentry->cached.expires > now && is_dentry_trusted(cache, dentry)
               ? dentry->inode
               : NULL;
}

struct inode *cache_told_directory(const struct cache *cache, struct inode *parent,
                                   const char *name)
{
    const struct dentry *dentry = dentry_find(cache, parent, name);
    struct inode *inode = dentry && dentry->cached.is_told ? dentry->inode : NULL;

    return inode && inode_is_directory(inode) && inode->lookups > 0 ? inode : NULL;
}

int cache_note_created(struct cache *cache, struct inode *parent, const char *name,
                       const struct p9_attributes *attributes, struct ticket ticket,
                       struct cache_entry *entry)
{
    return fill(cache, parent, name, true, attributes, ticket, entry);
}

/* A listing may have been fetched long before the kernel asks for it, and the kernel would then
 * take its attributes over newer ones, even those of an open. */
bool cache_entry_is_outdated(const struct cache *cache, const struct p9_attributes *attributes,
                             struct ticket ticket)
{
    const struct inode *inode = inode_with_key(cache, inode_key(attributes));

    if (!inode)
        return cache->unknown_changed > ticket.sequence;
    return cache_changed_since(inode, ticket) || cache_is_ahead(inode) ||
           (inode->cached.filled > ticket.sequence && !attributes_match(inode, attributes));
}

uint64_t cache_fill_negative(struct cache *cache, struct inode *parent, const char *name,
                             struct ticket ticket)
{
    struct dentry *dentry = dentry_find(cache, parent, name);

    retire_predecessors(cache, parent, name, NULL, false, ticket);
    if (entry_expiry(cache, parent, ticket) == 0) {
        if (dentry && dentry->inode)
            dentry_remove(cache, dentry);
        return 0;
    }
    if (dentry_set(cache, parent, name, NULL, &dentry) != 0)
        return 0;
    uint64_t expires = tell_dentry(cache, dentry, ticket);
    limit_negative_dentries(cache);
    return expires;
}

/* The kernel invalidates the inode of its own dentry. But after a race with a lookup, the kernel's
 * dentry, our dentry and the request may name three different inodes, so ours are invalidated too.
 *
 * Returns until when the kernel may trust its dentry of `old.inode`. */
static uint64_t remove_name(struct cache *cache, struct cache_name old)
{
    struct dentry *dentry = dentry_find(cache, old.parent, old.name);
    /* The kernel holds the directory's lock, so a notice cannot reach the dentry before it moves.
     */
    bool is_known = dentry && dentry->inode == old.inode &&
                    !cache->hooks->is_dropping_names(cache->context, old.parent);
    uint64_t expires = is_known ? dentry->cached.expires : UINT64_MAX;

    if (old.inode)
        cache_drop_attributes(cache, old.inode);
    if (dentry && dentry->inode && dentry->inode != old.inode)
        cache_drop_attributes(cache, dentry->inode);
    dentry_remove(cache, dentry);
    return expires;
}

/* Whether we can tell which file had the name, short of a report that is still on its way. */
static bool is_certain(const struct cache *cache, struct cache_name old)
{
    const struct dentry *dentry = dentry_find(cache, old.parent, old.name);

    return dentry && dentry->inode == old.inode && dentry->cached.is_watched;
}

/* Marks the name, so that the report of our change does not run drop_link_counts in reports.c. */
static void expect_report(struct cache *cache, struct cache_name changed)
{
    struct dentry *dentry = dentry_find(cache, changed.parent, changed.name);

    if (LIST_EMPTY(&cache->multiply_linked))
        return;
    if (!dentry && dentry_set(cache, changed.parent, changed.name, NULL, &dentry) != 0)
        return;
    dentry->cached.is_ours = true;
    limit_negative_dentries(cache);
}

static void drop_link(struct cache *cache, struct inode *inode)
{
    if (!inode)
        return;
    if (inode_is_directory(inode) || inode->attributes.nlink <= 1) {
        inode_unhash(cache, inode);
        inode->attributes.nlink = 0;
    } else {
        inode->attributes.nlink--;
    }
}

void cache_note_unlink(struct cache *cache, struct cache_name removed)
{
    bool was_certain = is_certain(cache, removed);

    remove_name(cache, removed);
    drop_link(cache, removed.inode);
    if (was_certain)
        expect_report(cache, removed);
}

/* The kernel has moved its dentry of `inode`, which may be NULL, to that name, along with
 * its old expiry. */
static void add_name(struct cache *cache, struct cache_name to, struct inode *inode,
                     uint64_t old_expiry, struct ticket ticket)
{
    struct dentry *dentry;

    cache_add_name(cache, to.parent, p9_string_of(to.name));
    if (!inode || dentry_set(cache, to.parent, to.name, inode, &dentry) != 0) {
        /* We have no record of it to compare reports with. */
        cache->hooks->drop_name(cache->context, to.parent, to.name, false);
        return;
    }
    uint64_t new_expiry = tell_dentry(cache, dentry, ticket);
    if (old_expiry <= new_expiry)
        return;
    /* A dentry that is in use, and can only be dropped, would show as "(deleted)" in /proc. */
    if (!cache->policy.can_expire && (inode_is_directory(inode) || !LIST_EMPTY(&inode->handles)))
        cache->hooks->verify_dentry(cache->context, inode);
    else
        expire_dentry(cache, dentry);
}

void cache_note_rename(struct cache *cache, struct cache_name from, struct cache_name to,
                       uint32_t flags, struct ticket ticket)
{
    bool was_certain = is_certain(cache, from) && is_certain(cache, to);
    uint64_t from_expiry = remove_name(cache, from);
    uint64_t to_expiry = remove_name(cache, to);

    add_name(cache, to, from.inode, from_expiry, ticket);
    if (flags & P9_RENAME_EXCHANGE)
        add_name(cache, from, to.inode, to_expiry, ticket);
    else
        drop_link(cache, to.inode);
    if (flags & P9_RENAME_WHITEOUT)
        cache_add_name(cache, from.parent, p9_string_of(from.name));
    /* A whiteout has the old name now. That must get no negative dentry, so it is left unknown. */
    if (was_certain && !(flags & P9_RENAME_WHITEOUT))
        expect_report(cache, from);
    if (was_certain)
        expect_report(cache, to);
}

void cache_note_entries(struct cache *cache, struct inode *directory,
                        const struct p9_attributes *after, struct ticket ticket)
{
    cache_note_result(cache, directory, after, ticket);
    directory->cached.directory.entries_changed = next_sequence(cache);
    directory->cached.directory.listing_expires = 0;
}
