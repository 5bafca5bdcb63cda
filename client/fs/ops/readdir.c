/* OPENDIR, READDIR, READDIRPLUS and FSYNCDIR. The server opens a directory only when its entries
 * are needed, which they are not while the kernel has the listing. */
#include "client/fs/core/cookie.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/events/bystanders.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/directory_watch.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lister.h"
#include "client/fs/services/listing.h"
#include "client/fs/services/prefetch.h"
#include "client/fs/services/small_files.h"
#include "proto/codec.h"

#include <dirent.h>
#include <errno.h>

#define FETCH_SIZE (64 * KIB)

struct readdir_request {
    struct listing_request listing;
    size_t size; /* of the kernel's buffer */
};

void op_opendir(const struct call *call, struct inode *inode, int flags)
{
    struct fs *fs = call->fs;

    /* From then on the kernel opens directories by itself, and keeps their listings until told. */
    if (fs->kernel.can_skip_opendir && fs_has_dialect(fs) && fs_caches(fs)) {
        call_fail(call, -ENOSYS);
        return;
    }
    struct handle *handle = handle_new(fs, &(struct caller){0}, inode, NULL, flags);
    if (!handle) {
        call_fail(call, -ENOMEM);
        return;
    }
    struct answer answer = {ANSWER_OPEN,
                            .open = {handle, .keep_cache = cache_has_listing(inode, clock_now()),
                                     .cache_readdir = fs_caches(fs)}};
    if (fs->frontend->ops->answer(fs->frontend, call->token, &answer) != 0)
        handle_release(fs, handle);
}

static void *new_request(const struct call *call, const struct request_kind *kind,
                         struct inode *inode, struct handle *handle)
{
    if (!handle)
        handle = lister_get(call->fs, inode);
    if (handle)
        return request_new_on_handle(call, kind, handle);
    call_fail(call, -ENOMEM);
    return NULL;
}

/* If this does nothing, the entry stays a bare name, which the kernel can look up. */
static void fill_entry(struct request *request, const struct p9_entry *entry,
                       struct listed_entry *listed)
{
    struct fs *fs = request->fs;
    struct cache_entry filled;

    if (!listing_fill_entry(fs, request->inode, &request->handle->listing, entry, listed->name,
                            &filled))
        return;
    if (!directory_watch_soon(request, filled.inode) ||
        replay_needs_name(fs, request->inode, listed->name, false))
        filled.name_expires = 0;
    listed->entry = describe_entry(fs, &filled);
}

/* Returns the bytes that the entry takes, which may be more than `room`. */
static size_t add_entry(struct listing_request *listing, const struct p9_entry *entry, char *to,
                        size_t room)
{
    struct request *request = &listing->request;
    struct frontend *frontend = request->fs->frontend;
    char name[P9_NAME_MAX + 1];
    struct listed_entry listed = {
        .name = name,
        .next_cookie = cookie_from_offset(request->fs, request->inode, entry->offset),
        .plus = listing->plus,
        .entry.attributes.status = {.st_ino = entry->qid.path, .st_mode = DTTOIF(entry->type)}};

    memcpy(name, entry->name.data, entry->name.length);
    name[entry->name.length] = '\0';
    /* Filling counts a lookup, so it is only for an entry that the kernel will get. */
    if (listing->plus &&
        frontend->ops->pack_entry(frontend, request->token, &listed, NULL, 0) <= room)
        fill_entry(request, entry, &listed);
    return frontend->ops->pack_entry(frontend, request->token, &listed, to, room);
}

/* The kernel may take only some of the entries, so the handle's listing stays where it is. */
static int answer_entries(struct listing_request *listing)
{
    struct request *request = &listing->request;
    struct fs *fs = request->fs;
    const struct listing *fetched = &request->handle->listing;
    size_t room = ((struct readdir_request *)listing)->size;
    struct buffer *buffer = buffer_get(&fs->buffers, room);
    struct p9_entry entry;
    size_t used = 0;

    if (!buffer)
        return -ENOMEM;
    for (struct p9_payload rest = fetched->rest;
         p9_decode_entry(&entry, fetched->has_attributes, &rest) == 0;) {
        size_t size = add_entry(listing, &entry, (char *)buffer->data + used, room - used);
        if (size > room - used)
            break;
        used += size;
    }
    if (!fs->kernel.is_guest) /* which keeps no listing that we could take back */
        cache_tell_listing(&fs->cache, request->inode, fetched->ticket, listing->offset == 0);
    if (used == 0)
        lister_end(fs, request->inode);
    if (listing->offset == 0)
        prefetch_around(request);
    if (used > 0)
        small_files_note_listing(request);
    request_answer_data(request, buffer->data, used);
    buffer_release(buffer);
    return DONE;
}

static int finish_readdir(struct request *request, int error)
{
    struct listing_request *listing = (struct listing_request *)request;

    error = listing_keep(listing, error);
    return error || request->abandoned ? error : answer_entries(listing);
}

static int start_readdir(struct request *request)
{
    struct listing_request *listing = (struct listing_request *)request;

    if (request->handle->listing.is_prefetching)
        return request_wait(request, &request->inode->waiters);
    if (listing_seek(listing))
        return answer_entries(listing);
    return listing_fetch(listing, FETCH_SIZE, finish_readdir);
}

void op_readdir(const struct call *call, struct inode *inode, struct handle *handle,
                uint64_t cookie, size_t size, bool plus)
{
    static const struct request_kind kind = {.size = sizeof(struct readdir_request),
                                             .start = start_readdir};
    struct readdir_request *reading = new_request(call, &kind, inode, handle);

    if (!reading)
        return;
    reading->size = size;
    reading->listing.plus = plus;
    if (cookie == 0)
        cookie_prune(call->fs, inode);
    int error = cookie_to_offset(inode, cookie, &reading->listing.offset);
    if (error)
        request_refuse(&reading->listing.request, error);
    else
        request_start(&reading->listing.request);
}

/* The barrier of cache=fast: it reports what has failed anywhere below the directory. */
static int conclude_fsyncdir(struct request *request, int error)
{
    int earlier = request->token ? late_error_take_below(request->fs, request->inode) : 0;

    return earlier ? earlier : error;
}

static int finish_fsyncdir(struct request *request, int error)
{
    lister_end(request->fs, request->inode);
    return conclude_fsyncdir(request,
                             listing_note_opening((struct listing_request *)request, error));
}

static int start_fsyncdir(struct request *request)
{
    struct listing_request *syncing = (struct listing_request *)request;
    int status = check_pipeline(request, UINT64_MAX);

    if (status == READY)
        status = listing_add_opening(syncing);
    if (status != READY)
        return status < 0 ? conclude_fsyncdir(request, status) : status;
    steps_add(request, P9_TFSYNC, syncing->fid);
    return steps_send(request, finish_fsyncdir);
}

void op_fsyncdir(const struct call *call, struct inode *inode, struct handle *handle)
{
    static const struct request_kind kind = {.size = sizeof(struct listing_request),
                                             .start = start_fsyncdir};
    struct request *request = new_request(call, &kind, inode, handle);

    if (request)
        request_start(request);
}
