/* Listing directories. The server opens one only when its entries are needed, which they are not
 * while the kernel has the listing. */
#include "client/mount/cache.h"
#include "client/mount/handle.h"
#include "client/mount/operations.h"
#include "client/mount/reach.h"
#include "proto/codec.h"
#include "proto/host.h"

#include <dirent.h>
#include <errno.h>

#define FETCH_SIZE (64 * KIB)
#define LISTING_LIFETIME SECOND
#define END_ROOM 512 /* an Rreaddirplus that leaves this much unused is the last */

struct directory_request {
    struct request request;
    uint64_t offset;
    size_t size;
    bool plus; /* the kernel takes attributes */
    struct fid *fid;
};

void operation_opendir(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    struct mount *mount = fuse_req_userdata(kernel);
    struct inode *inode = inode_of(mount, id);

    /* From then on the kernel opens directories by itself, and keeps their listings until told. */
    if (mount->device.can_skip_opendir && mount_has_dialect(mount) &&
        mount->options->cache != CACHE_NONE) {
        fuse_reply_err(kernel, ENOSYS);
        return;
    }
    struct handle *handle = handle_new(mount, &(struct caller){0}, inode, NULL, file);
    if (!handle) {
        fuse_reply_err(kernel, ENOMEM);
        return;
    }
    file->cache_readdir = mount->options->cache != CACHE_NONE;
    file->keep_cache = inode->listing_expires > clock_now();
    if (fuse_reply_open(kernel, file) != 0)
        handle_release(mount, handle);
}

static struct directory_request *new_request(fuse_req_t kernel, const struct request_kind *kind,
                                             fuse_ino_t id, const struct fuse_file_info *file)
{
    struct directory_request *listing = request_new(kernel, kind, id);

    if (!listing)
        return NULL;
    struct request *request = &listing->request;
    struct handle *handle =
        file->fh ? handle_of(file) : handle_for_listing(request->mount, request->inode);
    if (!handle) {
        request_end(request, -ENOMEM);
        return NULL;
    }
    request->handle = handle_hold(handle);
    return listing;
}

/* Adds the steps that open the directory, if it is not open. A check, as in request.h. */
static bool add_opening(struct directory_request *listing)
{
    struct request *request = &listing->request;

    if (fid_is_current(request->handle->fid)) {
        listing->fid = request_hold_fid(request, request->handle->fid);
        return true;
    }
    const struct fid *path = reach(request, request->inode);
    if (!path)
        return false;
    watch_add_step(request, request->inode, path);
    if (!(listing->fid = request_step_walk(request, path, NULL)))
        return false;
    request_step_getattr(request, listing->fid);
    request_step(request, P9_TLOPEN, listing->fid)->open_flags = P9_OPEN_READ;
    return true;
}

static int note_opening(struct directory_request *listing, int error)
{
    struct request *request = &listing->request;
    const struct p9_attributes *attributes = request_attributes(request, listing->fid);
    const struct p9_message *opened = request_reply(request, P9_TLOPEN);

    if (attributes && !inode_is(request->inode, attributes))
        return -ESTALE;
    if (attributes)
        cache_learn(request->mount, request->inode, attributes, request->asked);
    if (opened) {
        fid_release(request->handle->fid);
        request->handle->fid = fid_hold(listing->fid);
        request->handle->iounit = opened->opened.iounit;
    }
    return error;
}

static bool is_dots(struct p9_string name)
{
    return p9_string_is(name, ".") || p9_string_is(name, "..");
}

/* Returns the bytes that the entry takes, which may be more than `room`. */
static size_t add_entry(struct directory_request *listing, const struct p9_entry *entry, char *to,
                        size_t room)
{
    struct request *request = &listing->request;
    struct fuse_entry_param described = {
        .attr = {.st_ino = entry->qid.path, .st_mode = DTTOIF(entry->type)}};
    char name[P9_NAME_MAX + 1];

    memcpy(name, entry->name.data, entry->name.length);
    name[entry->name.length] = '\0';
    if (!listing->plus)
        return fuse_add_direntry(request->kernel, to, room, name, &described.attr,
                                 (off_t)entry->offset);
    size_t size = fuse_add_direntry_plus(request->kernel, NULL, 0, name, NULL, 0);
    /* If this fails the entry is just a name, which the kernel can look up. */
    if (size <= room && entry->attributes.valid && !is_dots(entry->name))
        cache_enter(request->mount, request->inode, name, &entry->attributes,
                    request->handle->listing.asked, &described);
    return fuse_add_direntry_plus(request->kernel, to, room, name, &described,
                                  (off_t)entry->offset);
}

/* The kernel may take only some of the entries, so the listing stays where it is. */
static void answer_entries(struct directory_request *listing)
{
    struct request *request = &listing->request;
    const struct listing *fetched = &request->handle->listing;
    struct buffer *buffer = buffer_get(&request->mount->buffers, listing->size);
    struct p9_entry entry;
    size_t used = 0;

    for (struct p9_payload rest = fetched->rest;
         buffer && p9_decode_entry(&entry, fetched->has_attributes, &rest) == 0;) {
        size_t size = add_entry(listing, &entry, (char *)buffer->data + used, listing->size - used);
        if (size > listing->size - used)
            break;
        used += size;
    }
    request->inode->has_pages = true;
    if (used == 0)
        handle_end_listing(request->mount, request->inode);
    if (buffer)
        fuse_reply_buf(request_answer(request), (char *)buffer->data, used);
    buffer_release(buffer);
    request_end(request, buffer ? 0 : -ENOMEM);
}

/* An entry that leads back to where the listing was asked from would make it endless. */
static bool is_sound(struct p9_payload rest, bool has_attributes, uint64_t offset)
{
    struct p9_entry entry;

    while (rest.count > 0) {
        if (p9_decode_entry(&entry, has_attributes, &rest) != 0 ||
            (!is_dots(entry.name) && p9_name_check(entry.name) != 0) || entry.offset == 0 ||
            entry.offset > INT64_MAX || (entry.offset == offset && rest.count == 0))
            return false;
    }
    return true;
}

static int keep_listing(struct directory_request *listing)
{
    struct request *request = &listing->request;
    const struct p9_message *step = &request->chain.steps[request->chain.count - 1];
    struct p9_payload data = request_reply(request, step->type)->payload;
    bool plus = step->type == P9_TREADDIRPLUS;

    if (!is_sound(data, plus, listing->offset)) {
        log_limited(&request->mount->log_limit, "the server sent an impossible directory entry");
        return -EIO;
    }
    struct buffer *buffer = buffer_get(&request->mount->buffers, data.count);
    if (!buffer)
        return -ENOMEM;
    buffer_release(request->handle->listing.buffer);
    request->handle->listing = (struct listing){
        .buffer = buffer,
        .rest = {memcpy(buffer->data, data.data, data.count), data.count},
        .offset = listing->offset,
        .asked = request->asked,
        .has_attributes = plus,
        .is_last = data.count == 0 || (plus && step->io.count - data.count >= END_ROOM),
    };
    if (listing->offset == 0)
        request->inode->listing_expires =
            cache_entry_expiry(request->mount, request->inode, request->asked);
    return 0;
}

static void finish_readdir(struct request *request, int error)
{
    struct directory_request *listing = (struct directory_request *)request;

    error = note_opening(listing, error);
    if (!error)
        error = keep_listing(listing);
    if (error)
        request_end(request, error);
    else
        answer_entries(listing);
}

/* Moves the handle's listing to the wanted offset. Returns whether it can answer from there. */
static bool has_entries(struct directory_request *listing)
{
    const struct request *request = &listing->request;
    const struct inode *directory = request->inode;
    struct listing *fetched = &request->handle->listing;
    struct p9_entry entry;

    if (!fetched->buffer || listing->offset == 0)
        return false;
    while (fetched->offset != listing->offset) {
        if (p9_decode_entry(&entry, fetched->has_attributes, &fetched->rest) != 0)
            return false;
        fetched->offset = entry.offset;
    }
    if (fetched->rest.count == 0)
        return fetched->is_last;
    /* An old entry with attributes would bring back a name that has gone. */
    return MAX(directory->news_at, directory->changed_at) < fetched->asked &&
           request->arrived < fetched->asked + LISTING_LIFETIME;
}

static void start_readdir(struct request *request)
{
    struct directory_request *listing = (struct directory_request *)request;
    const struct session *session = &request->mount->link.session;

    if (has_entries(listing)) {
        answer_entries(listing);
    } else if (add_opening(listing)) {
        uint8_t type = listing->plus && session->dialect ? P9_TREADDIRPLUS : P9_TREADDIR;
        request_step(request, type, listing->fid)->io =
            (struct p9_io){listing->offset, (uint32_t)MIN(FETCH_SIZE, chain_data_room(session))};
        request_send(request, finish_readdir);
    }
}

static void begin_readdir(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                          struct fuse_file_info *file, bool plus)
{
    static const struct request_kind kind = {.size = sizeof(struct directory_request),
                                             .start = start_readdir};
    struct directory_request *listing = new_request(kernel, &kind, id, file);

    if (listing) {
        listing->offset = (uint64_t)offset;
        listing->size = size;
        listing->plus = plus;
        request_start(&listing->request);
    }
}

void operation_readdir(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    begin_readdir(kernel, id, size, offset, file, false);
}

void operation_readdirplus(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    begin_readdir(kernel, id, size, offset, file, true);
}

static void finish_sync(struct request *request, int error)
{
    handle_end_listing(request->mount, request->inode);
    request_end(request, note_opening((struct directory_request *)request, error));
}

static void start_sync(struct request *request)
{
    struct directory_request *syncing = (struct directory_request *)request;

    if (add_opening(syncing)) {
        request_step(request, P9_TFSYNC, syncing->fid);
        request_send(request, finish_sync);
    }
}

void operation_fsyncdir(fuse_req_t kernel, fuse_ino_t id, int data_only,
                        struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct directory_request),
                                             .start = start_sync};
    struct directory_request *syncing = new_request(kernel, &kind, id, file);

    (void)data_only;
    if (syncing)
        request_start(&syncing->request);
}
