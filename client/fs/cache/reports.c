/* Watches, and the change reports that they bring.
 *
 *   NONE ----> PENDING ----> ACTIVE ----> NONE     (its fid or its connection ended)
 *               ^   |          |
 *               |   v          |
 *              REFUSED <-------+                   (P9_CHANGE_UNWATCHED)
 */
#include "client/fs/cache/rules.h"
#include "proto/convert.h"

#define REFUSAL_LIFETIME (10 * SECOND)

enum watch_state cache_watch_state(const struct inode *directory)
{
    return directory->cached.directory.watch;
}

/* Only one Twatch is ever in flight for a directory. A second would have the server replace the
 * first one's watch, and discard the events that it had queued. */
uint64_t cache_begin_watch(struct cache *cache, struct inode *directory, uint64_t now)
{
    struct directory_state *state = &directory->cached.directory;
    bool is_due =
        state->watch == WATCH_NONE || (state->watch == WATCH_REFUSED && now > state->refused_until);
    bool is_wanted = cache_mode_is_coherent(cache->policy.mode) || cache->policy.raises_events;

    if (!is_wanted || !cache->policy.has_watches || !is_due)
        return 0;
    state->watch = WATCH_PENDING;
    state->watch_token = next_sequence(cache);
    return state->watch_token;
}

void cache_end_watch(struct cache *cache, struct inode *directory, uint64_t token,
                     enum watch_state result, struct ticket ticket)
{
    struct directory_state *state = &directory->cached.directory;

    /* The end of this very watch may have been reported before its start. */
    if (state->watch != WATCH_PENDING || state->watch_token != token)
        return;
    state->watch = result;
    state->watch_token = ticket.sequence;
    state->watch_since = next_sequence(cache);
    state->refused_until = ticket.time + REFUSAL_LIFETIME;
    /* A listing from before would otherwise last as long as the attributes now will. */
    if (result == WATCH_ACTIVE)
        cache_drop_data(cache, directory);
}

/* Drops all that rested on the directory's watch. Frees no inode. */
static void drop_watched(struct cache *cache, struct inode *directory)
{
    struct directory_state *state = &directory->cached.directory;
    struct dentry *dentry;

    if (state->watch != WATCH_ACTIVE && state->watch != WATCH_PENDING)
        return;
    state->entries_changed = next_sequence(cache);
    cache_note_touched(cache, directory);
    drop_inode(cache, directory);
    TAILQ_FOREACH (dentry, &directory->children, sibling) {
        dentry->cached.is_watched = dentry->cached.is_ours = false;
        expire_dentry(cache, dentry);
        if (dentry->inode && inode_is_directory(dentry->inode))
            outdate_xattrs(dentry->inode, state->entries_changed);
        else if (dentry->inode)
            drop_inode(cache, dentry->inode);
    }
}

void cache_lose_watch(struct cache *cache, struct inode *directory)
{
    drop_watched(cache, directory);
    directory->cached.directory.watch = WATCH_NONE;
}

void cache_lose_reports(struct cache *cache)
{
    struct inode *inode;

    LIST_FOREACH (inode, &cache->all_inodes, link)
        drop_watched(cache, inode);
}

/* When a hard link is removed or replaced, inotify tells the directory only the name. The file
 * could be any that has several links. */
static void drop_link_counts(struct cache *cache)
{
    cache->links_changed = next_sequence(cache);
    while (!LIST_EMPTY(&cache->multiply_linked)) {
        struct inode *inode = LIST_FIRST(&cache->multiply_linked);
        LIST_REMOVE(inode, cached.multiply_linked_link);
        inode->cached.is_multiply_linked = false;
        cache_drop_attributes(cache, inode);
    }
}

/* Writes through mmap and AIO raise no event of their own, and need not even move the times that we
 * know. So a writer's close counts as a change to the data, unless that writer was ours. */
static bool take_close(struct inode *inode, const struct p9_change *report, bool matches)
{
    if (!(report->what & P9_CHANGE_CLOSE_WRITE))
        return false;
    bool is_ours = inode->cached.was_closed && matches;
    inode->cached.was_closed = false;
    return !is_ours;
}

/* The request that made the change outdates the tickets as it ends, and brings newer attributes
 * than the report's. But the server may take another's change at that very moment for ours, so the
 * report is still compared with what we know. If they differ because it is old, a later one will
 * agree. */
static void apply_own_to_inode(struct cache *cache, struct inode *inode,
                               const struct p9_change *report, bool matches)
{
    struct inode_state *state = &inode->cached;

    if (report->what & P9_CHANGE_CLOSE_WRITE)
        state->was_closed = false;
    if (report->what & P9_CHANGE_DATA || (report->what & P9_CHANGE_CLOSE_WRITE && !matches))
        cache_drop_data(cache, inode);
    if (cache_is_ahead(inode) || state->directory.pending_names > 0)
        return;
    if (!matches) {
        state->is_doubted |= state->is_current;
        state->expires = 0;
        state->is_current = false;
        cache->hooks->changed(cache->context, inode);
    } else if (state->is_doubted && state->vouched_until) {
        state->expires = state->vouched_until;
        state->is_current = true;
    }
    drop_kernel_attributes(cache, inode);
}

static void apply_to_inode(struct cache *cache, struct inode *inode, const struct p9_change *report)
{
    bool matches = report->attributes.valid && attributes_match(inode, &report->attributes);

    if (report->events & P9_EVENT_OWN) {
        apply_own_to_inode(cache, inode, report, matches);
        return;
    }
    bool closed_by_another = take_close(inode, report, matches);
    bool data_changed = report->what & P9_CHANGE_DATA || closed_by_another;
    /* Our own changes are reported too, and by now we usually know their result. */
    bool is_known = matches && (!data_changed || LIST_EMPTY(&inode->handles));

    inode->cached.changed_by_others = next_sequence(cache);
    if (is_known && !cache_is_ahead(inode)) {
        outdate_attributes(cache, inode);
    } else {
        unvouch(cache, inode);
        cache_note_change(cache, inode);
    }
    /* Even if ours are right, the kernel may have discarded the reply that had them. */
    drop_kernel_attributes(cache, inode);
    if (data_changed)
        cache_drop_data(cache, inode);
    else if (report->what & P9_CHANGE_ATTRIBUTES && !matches)
        cache_forget_capability(inode);
}

/* The name no longer leads to the dentry's inode. */
static void outdate_dentry(struct cache *cache, struct dentry *dentry,
                           const struct p9_change *report)
{
    bool is_directory = dentry->inode && inode_is_directory(dentry->inode);

    /* The report that says where it went is still to come. */
    if (is_directory && report->events && !(report->what & P9_CHANGE_NAME))
        return;
    if (!dentry->inode || !(report->events & P9_EVENT_MOVED_FROM)) {
        cache_drop_dentry(cache, dentry);
        return;
    }
    if (!is_directory)
        expire_dentry(cache, dentry);
    cache_drop_attributes(cache, dentry->inode);
    dentry_remove(cache, dentry);
}

/* Compares the name's dentry, if it has one, with what the server found there. */
static void apply_to_dentry(struct cache *cache, struct inode *directory, const char *name,
                            const struct inode *found, const struct p9_change *report)
{
    struct dentry *dentry = dentry_find(cache, directory, name);
    bool is_absent = report->what & P9_CHANGE_ABSENT;
    bool is_right = dentry && (dentry->inode ? dentry->inode == found : is_absent);
    bool is_own = report->events & P9_EVENT_OWN;

    /* Our dentries may be ahead of the report, or wait for the reply to that very change. */
    if (is_own && directory->cached.directory.pending_names > 0)
        return;
    if (dentry && !is_right)
        directory->cached.directory.entries_changed = next_sequence(cache);
    if (report->what & P9_CHANGE_NAME) {
        if (!is_own)
            directory->cached.directory.made = 0;
        if (!is_own || (dentry && !is_right))
            drop_inode(cache, directory);
        if (!is_right || !dentry->cached.is_ours)
            drop_link_counts(cache);
        if (is_right)
            dentry->cached.is_ours = false;
    }
    if (is_right)
        dentry->cached.is_watched = cache_watch_state(directory) == WATCH_ACTIVE;
    else if (dentry)
        outdate_dentry(cache, dentry, report);
}

/* The inode of the file that now has the reported name, or NULL. */
static struct inode *reported_inode(struct cache *cache, struct inode *directory, const char *name,
                                    const struct p9_change *report)
{
    if (report->what & P9_CHANGE_ABSENT)
        return NULL;
    if (report->attributes.valid)
        return inode_find(cache, &report->attributes);
    /* The server could not look. Unless the name itself has changed, it is the file that we know.
     */
    const struct dentry *dentry = dentry_find(cache, directory, name);
    return dentry && !(report->what & P9_CHANGE_NAME) ? dentry->inode : NULL;
}

static void apply_to_entry(struct cache *cache, struct inode *directory, const char *name,
                           const struct p9_change *report, uint64_t now)
{
    struct inode *inode = reported_inode(cache, directory, name, report);
    struct dentry *dentry;

    if (!(report->what & P9_CHANGE_ABSENT))
        cache_add_name(cache, directory, report->name);
    apply_to_dentry(cache, directory, name, inode, report);
    if (!inode) {
        /* A lookup of another of its names may be in flight. */
        if (report->attributes.nlink > 1 && !S_ISDIR(report->attributes.mode))
            cache->unknown_changed = next_sequence(cache);
        return;
    }
    inode_hold(inode);
    /* An open file that was moved can then be found again after a reconnection. */
    if (!inode_dentry(inode) && directory->cached.directory.pending_names == 0 &&
        dentry_set(cache, directory, name, inode, &dentry) == 0)
        dentry->cached.is_watched = cache_watch_state(directory) == WATCH_ACTIVE;
    apply_to_inode(cache, inode, report);
    if (!(report->events & P9_EVENT_OWN))
        kernel_size_note_disturbance(inode, now);
    inode_release(cache, inode);
}

void cache_apply_report(struct cache *cache, const struct p9_change *report, uint64_t now)
{
    struct inode *directory = cache_watched_directory(cache, report->cookie);
    char name[P9_NAME_MAX + 1];

    cache->anything_changed = next_sequence(cache);
    if (!directory) {
        if (!(report->events & P9_EVENT_OWN) && !(report->what & P9_CHANGE_UNWATCHED))
            cache->stray_report = next_sequence(cache);
        return;
    }
    inode_hold(directory);
    if (!(report->events & P9_EVENT_OWN)) {
        directory->cached.directory.entries_changed = next_sequence(cache);
        directory->cached.changed_by_others = next_sequence(cache);
    }
    if (report->what & P9_CHANGE_UNWATCHED) {
        drop_watched(cache, directory);
        directory->cached.directory.watch = WATCH_REFUSED;
        directory->cached.directory.refused_until = now + REFUSAL_LIFETIME;
    } else if (report->name.length == 0) {
        apply_to_inode(cache, directory, report);
    } else if (p9_name_check(report->name) == 0) {
        memcpy(name, report->name.data, report->name.length);
        name[report->name.length] = '\0';
        apply_to_entry(cache, directory, name, report, now);
    }
    inode_release(cache, directory);
}
