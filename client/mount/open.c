#include "client/mount/cache.h"
#include "client/mount/handle.h"
#include "client/mount/held.h"
#include "client/mount/operations.h"
#include "client/mount/reach.h"

#include <errno.h>

#define FIRST_DATA (128 * KIB)

struct opening {
    struct request request;
    struct fuse_file_info file;
    struct fid *fid;
    bool is_retry;
    uint32_t first_data; /* how much the chain reads */
};

/* Puts a whole small file straight into the page cache, which saves the kernel asking for it. That
 * locks pages, so it is done only when no read can be holding one. */
static bool store_pages(struct request *request, const struct handle *handle,
                        struct p9_payload data)
{
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(data.count);

    vector.buf[0].mem = unconst(data.data);
    if (data.count != inode->attributes.size || LIST_NEXT(handle, link) ||
        fuse_lowlevel_notify_store(mount->device.session, inode_id(mount, inode), 0, &vector, 0))
        return false;
    inode->has_pages = true;
    return true;
}

static void answer_open(struct opening *opening, struct handle *handle)
{
    struct request *request = &opening->request;
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    const struct p9_attributes *attributes = request_attributes(request, opening->fid);
    const struct p9_message *first = request_reply(request, P9_TREAD);

    handle->iounit = request_reply(request, P9_TLOPEN)->opened.iounit;
    if (inode->data_changed_at > request->asked || !TAILQ_EMPTY(&inode->writes))
        first = NULL;
    opening->file.keep_cache = cache_revalidate(mount, inode, attributes, request->asked) ||
                               mount->options->cache == CACHE_LOOSE;
    if (first && store_pages(request, handle, first->payload))
        opening->file.keep_cache = true;
    else if (first)
        ahead_keep_start(mount, handle, first->payload, opening->first_data);
    /* The kernel drops nothing for a handle that bypasses its pages. */
    if (handle->bypasses_pages && !opening->file.keep_cache)
        cache_drop_data(mount, inode);
    if (fuse_reply_open(request_answer(request), &opening->file) != 0)
        handle_release(mount, handle);
}

static void finish_open(struct request *request, int error)
{
    struct opening *opening = (struct opening *)request;
    const struct p9_attributes *attributes = request_attributes(request, opening->fid);
    int confirmed = request->walking ? reach_confirm(request, opening->fid, error)
                    : attributes && !inode_is(request->inode, attributes) ? -ESTALE
                                                                          : 0;

    if (confirmed || !request_reply(request, P9_TLOPEN)) {
        request_end(request, confirmed ? confirmed : error);
        return;
    }
    struct handle *handle =
        handle_new(request->mount, &request->caller, request->inode, opening->fid, &opening->file);
    if (handle)
        answer_open(opening, handle);
    request_end(request, handle ? 0 : -ENOMEM);
}

/* The first try goes by name, since a file that was put in this one's place just now must be the
 * one read. There is only one more, so that takes the file that was looked up in between, whatever
 * has become of it, or the one without a name that /proc leads to. */
static struct fid *add_walk(struct opening *opening)
{
    struct request *request = &opening->request;

    if (!opening->is_retry && TAILQ_EMPTY(&request->inode->names)) {
        request_end(request, -ESTALE);
        return NULL;
    }
    if (!opening->is_retry)
        return reach_by_name(request, request->inode);
    struct fid *fid = reach(request, request->inode);
    if (fid && (fid = request_step_walk(request, fid, NULL)))
        request_step_getattr(request, fid);
    return fid;
}

static uint32_t first_data_of(const struct opening *opening)
{
    const struct mount *mount = opening->request.mount;
    const struct inode *inode = opening->request.inode;
    bool cached = inode->has_pages && (inode->pages.expires > opening->request.arrived ||
                                       mount->options->cache == CACHE_LOOSE);

    if (cached || !mount_has_dialect(mount) || mount->options->cache == CACHE_NONE ||
        opening->file.flags & (O_ACCMODE | O_DIRECT) || inode->attributes.size == 0)
        return 0;
    /* A page more than the size shows where the file ends. */
    uint64_t wanted = MIN(inode->attributes.size + 4 * KIB, FIRST_DATA);
    return (uint32_t)(MIN(wanted, chain_data_room(&mount->link.session)) / (4 * KIB) * (4 * KIB));
}

static void start_open(struct request *request)
{
    struct opening *opening = (struct opening *)request;

    if (!request_follows_writes(request, request->inode))
        return;
    struct fid *fid = add_walk(opening);
    if (!fid)
        return;
    opening->fid = fid;
    opening->first_data = first_data_of(opening);
    request_step(request, P9_TLOPEN, fid)->open_flags =
        handle_wire_flags(request->mount, opening->file.flags);
    if (opening->first_data)
        request_step(request, P9_TREAD, fid)->io.count = opening->first_data;
    request_send(request, finish_open);
}

static void end_open(struct request *request, int error)
{
    pid_t pid = request->caller.pid;

    if (error == -ESTALE && !((struct opening *)request)->is_retry)
        *mount_retry_slot(request->mount, pid) = (struct retry){pid, request->inode};
}

void operation_open(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {
        .size = sizeof(struct opening), .start = start_open, .ended = end_open};
    struct opening *opening = request_new(kernel, &kind, id);

    if (!opening)
        return;
    struct request *request = &opening->request;
    struct retry *retry = mount_retry_slot(request->mount, request->caller.pid);
    if (retry->pid == request->caller.pid) {
        opening->is_retry = retry->inode == request->inode;
        *retry = (struct retry){0};
    }
    opening->file = *file;
    request_start(request);
}

struct flushing {
    struct request request;
    struct lock_owner owner;
};

static void start_flush(struct request *request)
{
    const struct lock_owner *owner = &((struct flushing *)request)->owner;
    const struct handle *handle = request->handle;
    bool writable = handle_is_writable(handle);

    if ((writable || held_find(request->inode, NULL, owner)) &&
        !request_follows_writes(request, request->inode))
        return;
    if (held_are_released(request, NULL, owner))
        request_end(request, writable ? handle->sync_error : 0);
}

void operation_flush(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {
        .size = sizeof(struct flushing), .start = start_flush, .by_handle = true};
    struct flushing *flushing = handle_new_request(kernel, &kind, file);

    (void)id;
    if (flushing) {
        flushing->owner.id = file->lock_owner;
        request_start(&flushing->request);
    }
}

static void start_release(struct request *request)
{
    if (request_follows_writes(request, request->inode) &&
        held_are_released(request, request->handle, NULL))
        request_end(request, 0);
}

static void end_release(struct request *request, int error)
{
    (void)error;
    request_leave_writes(request);
}

void operation_release(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_release,
                                             .ended = end_release,
                                             .by_handle = true};
    struct mount *mount = fuse_req_userdata(kernel);
    struct handle *handle = handle_of(file);
    struct request *request = NULL;

    (void)id;
    fuse_reply_err(kernel, 0);
    if (held_find(handle->inode, handle, NULL))
        request = request_new_errand(mount, &kind, handle->inode);
    if (!request) {
        handle_release(mount, handle);
        return;
    }
    /* close() has returned, so the next lock must find these gone. It follows writes. */
    request->handle = handle;
    request_enter_writes(request);
    request_start(request);
}
