#include "client/fs/services/prefetch.h"
#include "client/fs/services/lister.h"
#include "client/fs/services/listing.h"
#include "proto/codec.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#define FETCH_SIZE (32 * KIB)

enum {
    /* Of a directory's children, and of its siblings: this bounds the waste for each listing. */
    PREFETCHES_AT_ONCE = 8,
    DENTRIES_TO_SEARCH = MAX_LISTERS,
};

/* Most listings fit in one fetch, so the directory is closed. A longer one opens it again. */
static int finish_prefetch(struct request *request, int error)
{
    struct handle *handle = request->handle;

    listing_keep((struct listing_request *)request, error);
    fid_release(handle->fid);
    handle->fid = NULL;
    return DONE;
}

static int start_prefetch(struct request *request)
{
    return listing_fetch((struct listing_request *)request, FETCH_SIZE, finish_prefetch);
}

static void end_prefetch(struct request *request, int error)
{
    (void)error;
    request->handle->listing.is_prefetching = false;
    request_wake(&request->inode->waiters);
}

static void prefetch(struct request *cause, struct inode *directory)
{
    static const struct request_kind kind = {
        .size = sizeof(struct listing_request), .start = start_prefetch, .ended = end_prefetch};
    struct handle *handle = lister_get(cause->fs, directory);
    struct listing_request *listing =
        handle ? request_new_internal(cause->fs, &kind, directory) : NULL;

    if (!listing)
        return;
    listing->plus = true;
    listing->request.handle = handle_hold(handle);
    handle->listing.is_prefetching = true;
    /* At once, so that its chain has the Twatch that directory_watch_soon would send alone. */
    if (caller_copy(&listing->request.caller, steps_caller(cause)) == 0)
        request_start(&listing->request);
    else
        request_refuse(&listing->request, -ENOMEM);
}

/* Not if this walk has been there already. And without a watch, what is fetched early would have
 * expired by the time it is wanted. */
static bool is_worth_it(const struct request *cause, const struct dentry *dentry)
{
    const struct inode *inode = dentry->inode;

    return inode && inode_is_directory(inode) && inode->lookups > 0 && !inode->lister &&
           inode->listed_at < dentry->parent->listed_at &&
           !cache_has_listing(inode, cause->arrival.time) &&
           cache_watch_state(inode) != WATCH_REFUSED &&
           cache_watch_state(dentry->parent) != WATCH_REFUSED;
}

/* Wraps round to the siblings before `first` as well, since a program may sort them. */
static void prefetch_from(struct request *cause, const struct dentry *first)
{
    const struct dentry *dentry = first;
    unsigned sent = 0;

    for (unsigned seen = 0; dentry && seen < DENTRIES_TO_SEARCH && sent < PREFETCHES_AT_ONCE;
         seen++) {
        if (is_worth_it(cause, dentry)) {
            prefetch(cause, dentry->inode);
            sent++;
        }
        dentry = dentry_next_sibling(dentry, first);
    }
}

void prefetch_around(struct request *request)
{
    struct inode *directory = request->inode;
    const struct dentry *dentry = inode_dentry(directory);

    directory->listed_by = request->caller.pid;
    directory->listed_at = request->arrival.sequence;
    if (!dentry || dentry->parent->listed_by != request->caller.pid ||
        request->handle != directory->lister)
        return;
    prefetch_from(request, TAILQ_FIRST(&directory->children));
    prefetch_from(request, dentry);
}

/* A program that is in the middle of the listing must keep its place. */
static bool would_help_lookups(const struct request *cause, const struct inode *directory)
{
    const struct handle *lister = directory->lister;
    bool is_being_listed = lister && (lister->fid || lister->references > 1);

    return !is_being_listed && cache_watch_state(directory) != WATCH_REFUSED &&
           !listing_for_lookups(cause->fs, directory, cause->caller.uid);
}

/* They are chosen before any is fetched, which may push the parent's own listing out. */
static void prefetch_subdirectories(struct request *cause, struct inode *parent)
{
    struct fs *fs = cause->fs;
    const struct listing *fetched = listing_for_lookups(fs, parent, cause->caller.uid);
    struct inode *chosen[PREFETCHES_AT_ONCE];
    size_t count = 0;
    struct p9_entry entry;
    struct cache_entry filled;
    char name[P9_NAME_MAX + 1];

    if (!fetched)
        return;
    for (struct p9_payload rest = {fetched->buffer->data, fetched->count};
         count < ARRAY_LENGTH(chosen) && p9_decode_entry(&entry, true, &rest) == 0;) {
        snprintf(name, sizeof name, "%.*s", (int)entry.name.length, entry.name.data);
        const struct dentry *known = dentry_find(&fs->cache, parent, name);
        if (entry.type != DT_DIR ||
            (known && known->inode && !would_help_lookups(cause, known->inode)) ||
            !listing_fill_entry(fs, parent, fetched, &entry, name, &filled))
            continue;
        chosen[count++] = inode_hold(filled.inode);
        inode_forget(&fs->cache, filled.inode, 1); /* the kernel has not been told */
    }
    for (size_t i = 0; i < count; i++) {
        prefetch(cause, chosen[i]);
        inode_release(&fs->cache, chosen[i]);
    }
}

void prefetch_for_lookups(struct request *request)
{
    struct inode *directory = request->inode;

    if (!fs_pipelines(request->fs))
        return;
    unsigned misses = ++directory->missed_lookups;
    bool is_due = misses > 1 && (misses & (misses - 1)) == 0;
    if (!is_due || !would_help_lookups(request, directory))
        return;
    prefetch(request, directory);
    const struct dentry *dentry = inode_dentry(directory);
    if (dentry && ++dentry->parent->searched_children > 1)
        prefetch_subdirectories(request, dentry->parent);
}
