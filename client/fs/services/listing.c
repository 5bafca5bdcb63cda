#include "client/fs/services/listing.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/services/fid_lookup.h"
#include "proto/codec.h"
#include "proto/convert.h"

#include <errno.h>
#include <linux/xattr.h>

#define END_ROOM 512 /* an Rreaddirplus that leaves this much unused is the last */

int listing_add_opening(struct listing_request *listing)
{
    struct request *request = &listing->request;
    struct fid *path = NULL;

    if (fid_is_current(request->handle->fid)) {
        listing->fid = steps_hold_fid(request, request->handle->fid);
        return READY;
    }
    int status = fid_lookup(request, request->inode, &path);
    if (status != READY)
        return status;
    steps_add_watch(request, request->inode, path);
    listing->fid = steps_add_walk(request, path, NULL);
    steps_add_getattr(request, listing->fid);
    steps_add(request, P9_TLOPEN, listing->fid)->open_flags = P9_OPEN_READ;
    return READY;
}

int listing_note_opening(struct listing_request *listing, int error)
{
    struct request *request = &listing->request;
    const struct p9_attributes *attributes = steps_attributes(request, listing->fid);
    const struct p9_message *opened = steps_reply(request, P9_TLOPEN);

    if (attributes && !inode_confirm(&request->fs->cache, request->inode, attributes))
        return -ESTALE;
    if (attributes)
        cache_fill_attributes(&request->fs->cache, request->inode, attributes, request->ticket);
    if (opened) {
        fid_release(request->handle->fid);
        request->handle->fid = fid_hold(listing->fid);
        request->handle->iounit = opened->opened.iounit;
    }
    return error;
}

int listing_fetch(struct listing_request *listing, size_t size, request_finish_fn *finish)
{
    struct request *request = &listing->request;
    const struct session *session = fs_session(request->fs);
    int status = check_pipeline(request, request->inode->pipelined.name);

    /* No watch would cover an answer from before the one that is on its way. */
    if (status == READY && cache_watch_state(request->inode) == WATCH_PENDING)
        status = request_wait(request, &request->inode->waiters);
    if (status == READY)
        status = listing_add_opening(listing);
    if (status != READY)
        return status;
    if (listing->offset == 0)
        cache_begin_names(&request->fs->cache, request->inode, request->arrival.time);
    uint8_t type = listing->plus && session->dialect ? P9_TREADDIRPLUS : P9_TREADDIR;
    steps_add(request, type, listing->fid)->io =
        (struct p9_io){listing->offset, (uint32_t)MIN(size, chain_data_room(session))};
    return steps_send(request, finish);
}

bool listing_is_dots(struct p9_string name)
{
    return p9_string_is(name, ".") || p9_string_is(name, "..");
}

/* An entry that leads back to where the listing was asked from would make it endless. */
static bool is_sound(struct p9_payload rest, bool has_attributes, uint64_t offset)
{
    struct p9_entry entry;

    while (rest.count > 0) {
        if (p9_decode_entry(&entry, has_attributes, &rest) != 0 ||
            (!listing_is_dots(entry.name) && p9_name_check(entry.name) != 0) || entry.offset == 0 ||
            entry.offset > INT64_MAX || (entry.offset == offset && rest.count == 0))
            return false;
    }
    return true;
}

static void fill_names(struct request *request, const struct listing *fetched)
{
    struct listed_part part = {fetched->offset, fetched->offset, fetched->is_last};
    struct p9_entry entry;

    if (!fs_pipelines(request->fs))
        return;
    for (struct p9_payload rest = fetched->rest;
         p9_decode_entry(&entry, fetched->has_attributes, &rest) == 0;) {
        cache_add_name(&request->fs->cache, request->inode, entry.name);
        part.next_offset = entry.offset;
    }
    cache_fill_names(&request->fs->cache, request->inode, part, fetched->ticket);
}

int listing_keep(struct listing_request *listing, int error)
{
    struct request *request = &listing->request;
    const struct p9_message *step = &request->chain.steps[request->chain.count - 1];
    bool plus = step->type == P9_TREADDIRPLUS;

    error = listing_note_opening(listing, error);
    if (error)
        return error;
    struct p9_payload data = steps_reply(request, step->type)->payload;
    if (!is_sound(data, plus, listing->offset)) {
        log_limited(&request->fs->log_limit, "the server sent an impossible directory entry");
        return -EIO;
    }
    struct buffer *buffer = buffer_get(&request->fs->buffers, data.count);
    if (!buffer)
        return -ENOMEM;
    buffer_release(request->handle->listing.buffer);
    request->handle->listing = (struct listing){
        .buffer = buffer,
        .count = data.count,
        .first_offset = listing->offset,
        .rest = {memcpy(buffer->data, data.data, data.count), data.count},
        .offset = listing->offset,
        .ticket = request->ticket,
        .was_prefetched = request->handle->listing.is_prefetching,
        .user = request->caller.uid,
        .has_attributes = plus,
        .is_last = data.count == 0 || (plus && step->io.count - data.count >= END_ROOM),
    };
    fill_names(request, &request->handle->listing);
    return 0;
}

static bool is_current(const struct listing_request *listing)
{
    const struct request *request = &listing->request;

    return cache_has_entries(&request->fs->cache, request->inode, request->handle->listing.ticket,
                             listing->offset == 0, request->arrival.time);
}

bool listing_seek(struct listing_request *listing)
{
    struct listing *fetched = &listing->request.handle->listing;
    struct p9_entry entry;

    /* The server may refuse another user whom the kernel lets in. */
    if (!fetched->buffer ||
        (fetched->was_prefetched && fetched->user != listing->request.caller.uid))
        return false;
    if (listing->offset == 0) {
        fetched->rest = (struct p9_payload){fetched->buffer->data, fetched->count};
        fetched->offset = fetched->first_offset;
        return fetched->offset == 0 && is_current(listing);
    }
    while (fetched->offset != listing->offset) {
        if (p9_decode_entry(&entry, fetched->has_attributes, &fetched->rest) != 0)
            return false;
        fetched->offset = entry.offset;
    }
    return fetched->rest.count == 0 ? fetched->is_last : is_current(listing);
}

const struct listing *listing_for_lookups(const struct fs *fs, const struct inode *directory,
                                          uint32_t user)
{
    const struct handle *lister = directory->lister;

    if (!lister || !lister->listing.buffer || !lister->listing.has_attributes ||
        lister->listing.user != user ||
        !cache_vouches_for_entries(&fs->cache, directory, lister->listing.ticket, clock_now()))
        return NULL;
    return &lister->listing;
}

bool listing_find(const struct listing *fetched, const char *name, struct p9_entry *entry)
{
    for (struct p9_payload rest = {fetched->buffer->data, fetched->count};
         p9_decode_entry(entry, true, &rest) == 0;) {
        if (p9_string_is(entry->name, name))
            return true;
    }
    return false;
}

/* Rreaddirplus says which files have no ACL, or no extended attributes at all. */
static void fill_xattrs(struct fs *fs, const struct listing *fetched, struct inode *inode,
                        uint64_t valid)
{
    struct cache *cache = &fs->cache;
    struct ticket ticket = fetched->ticket;
    uint32_t user = fetched->user;

    if (valid & P9_GETATTR_NO_ACL && fs->settings->acls) {
        cache_fill_no_xattr(cache, inode, XATTR_NAME_POSIX_ACL_ACCESS, ticket);
        cache_fill_no_xattr(cache, inode, XATTR_NAME_POSIX_ACL_DEFAULT, ticket);
    }
    if (valid & P9_GETATTR_NO_XATTRS)
        cache_fill_xattr_list(cache, inode, user, (struct p9_payload){0}, ticket);
    else if (valid & P9_GETATTR_ONLY_LABEL)
        cache_fill_xattr_list(cache, inode, user,
                              (struct p9_payload){XATTR_NAME_SELINUX, sizeof XATTR_NAME_SELINUX},
                              ticket);
}

bool listing_fill_entry(struct fs *fs, struct inode *directory, const struct listing *fetched,
                        const struct p9_entry *entry, const char *name, struct cache_entry *filled)
{
    struct cache *cache = &fs->cache;

    if (!entry->attributes.valid || listing_is_dots(entry->name) ||
        cache_entry_is_outdated(cache, &entry->attributes, fetched->ticket))
        return false;
    if (cache_fill_entry(cache, directory, name, &entry->attributes, fetched->ticket, filled) != 0)
        return false;
    fill_xattrs(fs, fetched, filled->inode, entry->attributes.valid);
    return true;
}
