/* Writing behind defers only the wait: a write is sent at once, and the kernel is told of success
 * while the bytes in flight stay within a bound. */
#include "client/mount/cache.h"
#include "client/mount/handle.h"
#include "client/mount/operations.h"

#include <errno.h>

#define BEHIND_LIMIT (6 * MIB)
#define LEAST_CHARGE (32 * KIB) /* bounds the number of small writes too */

struct writing {
    struct request request;
    uint64_t offset;
    size_t size;
    const char *data;
    struct buffer *buffer;
    bool appends, from_mapping, may_defer;
    size_t charge; /* nonzero once it is deferred */
};

static void start_write(struct request *request);

static struct writing *as_writing(struct request *request)
{
    return request->kind->start == start_write ? (struct writing *)request : NULL;
}

static void defer_if_room(struct writing *writing)
{
    struct request *request = &writing->request;
    struct mount *mount = request->mount;
    size_t charge = MAX(writing->size, LEAST_CHARGE);

    if (!writing->may_defer || !request->kernel || request->interrupted || mount->stopping ||
        mount->behind_bytes + charge > BEHIND_LIMIT || !fid_is_current(request->handle->fid))
        return;
    writing->charge = charge;
    mount->behind_bytes += charge;
    request->inode->attributes.size =
        MAX(request->inode->attributes.size, writing->offset + writing->size);
    fuse_reply_write(request_answer(request), writing->size);
}

static bool follows_overlapping_writes(struct writing *writing)
{
    struct request *request = &writing->request;

    for (struct request *other = TAILQ_FIRST(&request->inode->writes); other != request;
         other = TAILQ_NEXT(other, write_link)) {
        const struct writing *earlier = as_writing(other);
        if (!earlier || earlier->appends || writing->appends ||
            (earlier->offset < writing->offset + writing->size &&
             writing->offset < earlier->offset + earlier->size)) {
            request_wait(request, &request->inode->waiters);
            return false;
        }
    }
    return true;
}

static void finish_write(struct request *request, int error)
{
    const struct writing *writing = (struct writing *)request;
    struct inode *inode = request->inode;
    size_t moved = request->transfer.moved;

    inode->unsynced |= moved > 0;
    if (moved > 0)
        inode->attributes.size = MAX(inode->attributes.size, writing->offset + moved);
    /* The kernel does not continue a short write of a mapping's pages. */
    if (request->kernel && moved > 0 && (!error || !writing->from_mapping))
        fuse_reply_write(request_answer(request), moved);
    request_end(request, error);
}

static void start_write(struct request *request)
{
    struct writing *writing = (struct writing *)request;
    struct handle *handle = request->handle;

    if (writing->appends && request->in_doubt) {
        request_end(request, -EIO);
        return;
    }
    const struct fid *fid =
        follows_overlapping_writes(writing) ? handle_fid(request, handle) : NULL;
    if (!fid)
        return;
    bool tappend = writing->appends && mount_has_dialect(request->mount);
    request->transfer = (struct transfer){.type = tappend ? P9_TAPPEND : P9_TWRITE,
                                          .fid = fid->number,
                                          .iounit = handle->iounit,
                                          .offset = writing->offset,
                                          .data = unconst(writing->data),
                                          .length = writing->size,
                                          .in_order = writing->appends};
    request_transfer(request, finish_write);
}

static void report_later(struct request *request, int error)
{
    struct mount *mount = request->mount;
    const struct name *name = TAILQ_FIRST(&request->inode->names);
    struct handle *handle;

    log_limited(&mount->log_limit, "a write to %s failed after it was acknowledged: %s",
                name ? name->text : "a removed file", strerror(-error));
    mount->lost_writes |= mount->stopping;
    request->handle->write_error = error;
    LIST_FOREACH (handle, &request->inode->handles, link)
        handle->sync_error = error;
    /* The kernel has the bytes, and the size, that the file did not get. */
    cache_drop_attributes(mount, request->inode);
    cache_drop_data(mount, request->inode);
}

static void end_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    struct request *other;

    buffer_release(writing->buffer);
    request_leave_writes(request);
    cache_note_write(request->mount, request->inode);
    if (!writing->charge)
        return;
    request->mount->behind_bytes -= writing->charge;
    if (error) {
        report_later(request, error);
        return;
    }
    TAILQ_FOREACH (other, &request->inode->writes, write_link) {
        if (as_writing(other))
            defer_if_room(as_writing(other));
    }
}

void operation_write(fuse_req_t kernel, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct writing),
                                             .start = start_write,
                                             .ended = end_write,
                                             .only_once = true};
    struct handle *handle = handle_of(file);

    (void)id;
    if (handle->write_error && !file->writepage) {
        fuse_reply_err(kernel, -handle->write_error);
        handle->write_error = 0;
        return;
    }
    struct writing *writing = handle_new_request(kernel, &kind, file);
    if (!writing)
        return;
    struct request *request = &writing->request;
    struct mount *mount = request->mount;
    writing->buffer = device_keep(mount, &data, size);
    writing->data = data;
    writing->size = size;
    writing->offset = (uint64_t)offset;
    writing->from_mapping = file->writepage;
    writing->appends =
        !file->writepage && (file->flags & O_APPEND || handle->flags & P9_OPEN_APPEND);
    writing->may_defer = !writing->appends && !file->writepage &&
                         !(file->flags & (O_DIRECT | O_DSYNC)) &&
                         mount->options->cache != CACHE_NONE;
    request->inode->has_pages |= !handle->bypasses_pages || file->writepage;
    request_enter_writes(request);
    cache_note_write(mount, request->inode);
    if (!writing->buffer) {
        request_end(request, -ENOMEM);
        return;
    }
    defer_if_room(writing);
    request_start(request);
}

struct syncing {
    struct request request;
    bool data_only;
};

static void finish_sync(struct request *request, int error)
{
    struct inode *inode = request->inode;
    struct handle *handle = request->handle;

    if (!error && inode->written_at < request->asked)
        inode->unsynced = false;
    if (error != -EINTR) {
        error = handle->sync_error ? handle->sync_error : inode->lost_writes ? -EIO : error;
        handle->sync_error = handle->write_error = 0;
        inode->lost_writes = false;
    }
    request_end(request, error);
}

static void start_sync(struct request *request)
{
    const struct fid *fid = request_follows_writes(request, request->inode)
                                ? handle_fid(request, request->handle)
                                : NULL;

    if (fid) {
        request_step(request, P9_TFSYNC, fid)->datasync = ((struct syncing *)request)->data_only;
        request_send(request, finish_sync);
    }
}

void operation_fsync(fuse_req_t kernel, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    static const struct request_kind kind = {
        .size = sizeof(struct syncing), .start = start_sync, .by_handle = true};
    struct syncing *syncing = handle_new_request(kernel, &kind, file);

    (void)id;
    if (syncing) {
        syncing->data_only = data_only;
        request_start(&syncing->request);
    }
}
