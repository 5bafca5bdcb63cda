/* Listing directories. The server opens one only when its entries are needed, which they are not
 * while the kernel has the listing. */
#include "client/fs/cache/cache.h"
#include "client/fs/cache/xattrs.h"
#include "client/fs/core/cookie.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/listing.h"
#include "client/fs/services/prefetch.h"
#include "proto/codec.h"

#include <dirent.h>
#include <errno.h>

#define FETCH_SIZE (64 * KIB)

struct directory_request {
    struct listing_request listing;
    size_t size; /* of the kernel's buffer */
};

void op_opendir(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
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

static struct listing_request *new_request(fuse_req_t kernel, const struct request_kind *kind,
                                           fuse_ino_t id, const struct fuse_file_info *file)
{
    struct listing_request *listing = request_new(kernel, kind, id);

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

/* The kernel would take old attributes over those that it has, even those of an open. */
static bool is_outdated(const struct mount *mount, const struct p9_entry *entry, uint64_t asked)
{
    const struct inode *inode = inode_with_key(mount, inode_key(&entry->attributes));

    if (!inode)
        return mount->forgotten_change_at > asked;
    return inode->changed_at > asked ||
           (inode->learned_at > asked && !cache_matches(inode, &entry->attributes));
}

/* If this does nothing the entry is just a name, which the kernel can look up. */
static void describe(struct request *request, const char *name, const struct p9_entry *entry,
                     struct fuse_entry_param *described)
{
    struct mount *mount = request->mount;
    uint64_t asked = request->handle->listing.asked;

    if (!entry->attributes.valid || listing_is_dots(entry->name) ||
        is_outdated(mount, entry, asked) ||
        cache_enter(mount, request->inode, name, &entry->attributes, asked, described) != 0)
        return;
    if (entry->attributes.valid & P9_GETATTR_NO_ACL && described->entry_timeout > 0)
        absence_note_all(mount, inode_of(mount, described->ino), asked);
}

/* Returns the bytes that the entry takes, which may be more than `room`. */
static size_t add_entry(struct listing_request *listing, const struct p9_entry *entry, char *to,
                        size_t room)
{
    struct request *request = &listing->request;
    struct fuse_entry_param described = {
        .attr = {.st_ino = entry->qid.path, .st_mode = DTTOIF(entry->type)}};
    char name[P9_NAME_MAX + 1];
    off_t cookie = (off_t)cookie_from_offset(request->inode, entry->offset);

    memcpy(name, entry->name.data, entry->name.length);
    name[entry->name.length] = '\0';
    if (!listing->plus)
        return fuse_add_direntry(request->kernel, to, room, name, &described.attr, cookie);
    if (fuse_add_direntry_plus(request->kernel, NULL, 0, name, NULL, 0) <= room)
        describe(request, name, entry, &described);
    return fuse_add_direntry_plus(request->kernel, to, room, name, &described, cookie);
}

/* The kernel may take only some of the entries, so the listing stays where it is. */
static void answer_entries(struct listing_request *listing)
{
    struct request *request = &listing->request;
    const struct listing *fetched = &request->handle->listing;
    size_t room = ((struct directory_request *)listing)->size;
    struct buffer *buffer = buffer_get(&request->mount->buffers, room);
    struct p9_entry entry;
    size_t used = 0;

    if (!buffer) {
        request_end(request, -ENOMEM);
        return;
    }
    for (struct p9_payload rest = fetched->rest;
         p9_decode_entry(&entry, fetched->has_attributes, &rest) == 0;) {
        size_t size = add_entry(listing, &entry, (char *)buffer->data + used, room - used);
        if (size > room - used)
            break;
        used += size;
    }
    request->inode->has_pages = true;
    if (used == 0)
        handle_end_listing(request->mount, request->inode);
    if (listing->offset == 0)
        prefetch_around(request);
    reply_data(request, buffer->data, used);
    buffer_release(buffer);
    request_end(request, 0);
}

static void finish_readdir(struct request *request, int error)
{
    struct listing_request *listing = (struct listing_request *)request;

    error = listing_keep(listing, error);
    if (error || request->abandoned)
        request_end(request, error);
    else
        answer_entries(listing);
}

static void start_readdir(struct request *request)
{
    struct listing_request *listing = (struct listing_request *)request;

    if (request->handle->listing.prefetching)
        request_wait(request, &request->inode->waiters);
    else if (listing_seek(listing))
        answer_entries(listing);
    else
        listing_fetch(listing, FETCH_SIZE, finish_readdir);
}

static void begin_readdir(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                          struct fuse_file_info *file, bool plus)
{
    static const struct request_kind kind = {.size = sizeof(struct directory_request),
                                             .start = start_readdir};
    struct listing_request *listing = new_request(kernel, &kind, id, file);

    if (!listing)
        return;
    ((struct directory_request *)listing)->size = size;
    listing->plus = plus;
    if (offset == 0)
        cookie_prune(listing->request.inode);
    int error = cookie_to_offset(listing->request.inode, (uint64_t)offset, &listing->offset);
    if (error)
        request_end(&listing->request, error);
    else
        request_start(&listing->request);
}

void op_readdir(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                struct fuse_file_info *file)
{
    begin_readdir(kernel, id, size, offset, file, false);
}

void op_readdirplus(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    begin_readdir(kernel, id, size, offset, file, true);
}

static void finish_sync(struct request *request, int error)
{
    handle_end_listing(request->mount, request->inode);
    request_end(request, listing_note_opening((struct listing_request *)request, error));
}

static void start_sync(struct request *request)
{
    struct listing_request *syncing = (struct listing_request *)request;

    if (listing_add_opening(syncing)) {
        request_step(request, P9_TFSYNC, syncing->fid);
        request_send(request, finish_sync);
    }
}

void op_fsyncdir(fuse_req_t kernel, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct listing_request),
                                             .start = start_sync};
    struct listing_request *syncing = new_request(kernel, &kind, id, file);

    (void)data_only;
    if (syncing)
        request_start(&syncing->request);
}
