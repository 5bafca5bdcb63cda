/* Writing behind defers only the wait: a write is sent at once, and the kernel is told of success
 * while the bytes in flight stay within a bound. Shells ignore errors from close, so a write that
 * is at all likely to fail waits for its reply. */
#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lost_lock.h"

#include <errno.h>

#define BEHIND_LIMIT (6 * MIB)
#define LEAST_CHARGE (32 * KIB) /* bounds the number of small writes too */
#define WARINESS (5 * SECOND)   /* for which nothing is deferred after a write has failed */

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

static void acknowledge(struct writing *writing, size_t count)
{
    if (reply_written(&writing->request, count) == 0)
        kernel_size_note_write(writing->request.inode, writing->offset + count);
}

static bool is_likely_to_fail(const struct request *request)
{
    uint64_t refused_at = request->mount->write_refused_at;

    return request->handle->traits.is_nearly_full ||
           (refused_at && request->arrived < refused_at + WARINESS) || lost_lock_forbids(request);
}

static void defer_if_room(struct writing *writing)
{
    struct request *request = &writing->request;
    struct mount *mount = request->mount;
    size_t charge = MAX(writing->size, LEAST_CHARGE);

    if (!writing->may_defer || !request->kernel || request->interrupted || mount->stopping ||
        mount->behind_bytes + charge > BEHIND_LIMIT || !fid_is_current(request->handle->fid) ||
        is_likely_to_fail(request))
        return;
    writing->charge = charge;
    mount->behind_bytes += charge;
    request->deferred_at = clock_now();
    TAILQ_INSERT_TAIL(&mount->deferred_writes, request, deferred_link);
    request->inode->attributes.size =
        MAX(request->inode->attributes.size, writing->offset + writing->size);
    acknowledge(writing, writing->size);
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
    struct writing *writing = (struct writing *)request;
    struct inode *inode = request->inode;
    size_t moved = request->transfer.moved;

    inode->unsynced |= moved > 0;
    if (moved > 0) {
        inode->attributes.size = MAX(inode->attributes.size, writing->offset + moved);
        request->handle->unflushed = true;
        lock_stamp_note_write(request, SAMPLE_ACKNOWLEDGED);
    }
    if (error && error != -EINTR)
        request->mount->write_refused_at = clock_now();
    /* The kernel does not continue a short write of a mapping's pages. */
    if (moved > 0 && (!error || !writing->from_mapping))
        acknowledge(writing, moved);
    request_end(request, error);
}

static void start_write(struct request *request)
{
    struct writing *writing = (struct writing *)request;
    struct handle *handle = request->handle;

    if (writing->appends && request->in_doubt) {
        log_limited(&request->mount->log_limit, "an append to %s is in doubt: the connection ended",
                    inode_label(request->inode));
        request_end(request, -EIO);
        return;
    }
    const struct fid *fid =
        follows_overlapping_writes(writing) ? handle_fid(request, handle) : NULL;
    if (!fid)
        return;
    bool tappend = writing->appends && mount_has_dialect(request->mount);
    request->transfer = (struct split_io){.type = tappend ? P9_TAPPEND : P9_TWRITE,
                                          .fid = fid->number,
                                          .iounit = handle->iounit,
                                          .offset = writing->offset,
                                          .data = unconst(writing->data),
                                          .length = writing->size,
                                          .in_order = writing->appends};
    request_transfer(request, finish_write);
}

static void note_lost_write(struct request *request)
{
    lock_stamp_note_write(request, SAMPLE_IN_DOUBT);
}

static void end_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    struct request *other;

    buffer_release(writing->buffer);
    request_leave_writes(request);
    cache_note_write(request->mount, request->inode);
    /* Nobody is waiting for a mapping's pages either. */
    if (error && (writing->charge || writing->from_mapping))
        late_error_record(request->mount, request->inode, error);
    if (!writing->charge)
        return;
    request->mount->behind_bytes -= writing->charge;
    TAILQ_REMOVE(&request->mount->deferred_writes, request, deferred_link);
    if (error) {
        request->handle->write_error = error;
        return;
    }
    TAILQ_FOREACH (other, &request->inode->writes, write_link) {
        if (as_writing(other))
            defer_if_room(as_writing(other));
    }
}

void op_write(fuse_req_t kernel, fuse_ino_t id, const char *data, size_t size, off_t offset,
              struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct writing),
                                             .start = start_write,
                                             .ended = end_write,
                                             .lost = note_lost_write,
                                             .changes = true,
                                             .only_once = true};
    struct handle *handle = handle_of(file);

    (void)id;
    if (handle->write_error && !file->writepage) {
        fuse_reply_err(kernel, -handle->write_error);
        handle->write_error = 0;
        return;
    }
    /* Under the dialect only an append-only file has that flag: see open.c. */
    if (handle->flags & P9_OPEN_APPEND && mount_has_dialect(fuse_req_userdata(kernel)) &&
        (file->writepage || !(file->flags & O_APPEND))) {
        fuse_reply_err(kernel, EPERM);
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
    /* Whoever set off the writeback of these pages need not be who dirtied them. */
    if (file->writepage)
        request->caller.pid = 0;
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

    if (!error && inode->written_at < request->asked)
        inode->unsynced = false;
    if (request->kernel) {
        int earlier = late_error_take(request->mount, request->handle);
        if (earlier || inode->lost_writes)
            error = earlier ? earlier : -EIO;
        inode->lost_writes = false;
    } else if (error && error != -EINTR) {
        late_error_record(request->mount, inode, error); /* the host reports it only once */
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

void op_fsync(fuse_req_t kernel, fuse_ino_t id, int data_only, struct fuse_file_info *file)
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
