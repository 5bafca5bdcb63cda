/* FUSE_FLUSH comes with each close(2) and gives its result. FUSE_RELEASE comes once, after the last
 * close has returned. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lost_lock.h"

#include <errno.h>

static bool needs_closing_on_server(const struct handle *handle)
{
    return handle->unflushed && handle->traits.close_may_fail && fid_is_current(handle->fid);
}

static void finish_closing_on_server(struct request *request, int error)
{
    if (error)
        late_error_record(request->mount, request->inode, error);
    request_start(request);
}

struct flushing {
    struct request request;
    struct lock_owner owner;
    bool has_closed_on_server;
};

static void finish_fflush(struct request *request, int error)
{
    ((struct flushing *)request)->has_closed_on_server = true;
    request->handle->unflushed = request->inode->written_at >= request->asked;
    request->handle->missed_close = false;
    finish_closing_on_server(request, error);
}

/* After a missed close, only an fsync can still bring the error of the earlier writes. */
static void send_fflush(struct request *request)
{
    const struct fid *fid = request_hold_fid(request, request->handle->fid);

    if (request->handle->missed_close)
        request_step(request, P9_TFSYNC, fid)->datasync = true;
    request_step(request, P9_TFFLUSH, fid);
    request_send(request, finish_fflush);
}

static void start_flush(struct request *request)
{
    const struct flushing *flushing = (struct flushing *)request;
    const struct lock_owner *owner = &flushing->owner;
    struct handle *handle = request->handle;
    bool writable = handle_is_writable(handle);

    if ((writable || lock_table_find(request->inode, NULL, owner)) &&
        !request_follows_writes(request, request->inode))
        return;
    bool needs_fflush = handle->unflushed && handle->traits.close_may_fail &&
                        !flushing->has_closed_on_server &&
                        mount_has_feature(request->mount, P9_FEATURE_FFLUSH);
    if (needs_fflush && fid_is_current(handle->fid)) {
        send_fflush(request);
        return;
    }
    /* The locks go first, since the wait for a lost server can end the request. */
    if (!lock_table_are_released(request, NULL, owner))
        return;
    if (!needs_fflush)
        request_end(request, writable ? handle->sync_error : 0);
    else if (handle_fid(request, handle))
        send_fflush(request);
}

static void end_flush(struct request *request, int error)
{
    struct held_lock unlock = {.owner = ((struct flushing *)request)->owner,
                               .last = HELD_TO_THE_END};

    (void)error;
    lost_lock_unlock(request->mount, request->inode, &unlock);
}

void op_flush(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct flushing),
                                             .start = start_flush,
                                             .ended = end_flush,
                                             .closes = true,
                                             .by_handle = true};
    struct flushing *flushing = handle_new_request(kernel, &kind, file);

    (void)id;
    if (flushing) {
        flushing->owner.id = file->lock_owner;
        request_start(&flushing->request);
    }
}

/* Without Tfflush, or after a mapping's writes, only the clunk can bring the error of the server's
 * close. It is too late for close(2), but not for an fsync or a rename. */
static void start_release(struct request *request)
{
    struct handle *handle = request->handle;

    if (!request_follows_writes(request, request->inode) ||
        !lock_table_are_released(request, handle, NULL))
        return;
    if (!needs_closing_on_server(handle) || fid_has_other_holders(handle->fid)) {
        request_end(request, 0);
        return;
    }
    request_step(request, P9_TCLUNK, request_hold_fid(request, handle->fid));
    fid_release(handle->fid);
    handle->fid = NULL;
    handle->released = true;
    request_send(request, finish_closing_on_server);
}

static void end_release(struct request *request, int error)
{
    (void)error;
    request_leave_writes(request);
}

void op_release(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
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
    lost_lock_close(mount, handle);
    if (lock_table_find(handle->inode, handle, NULL) || needs_closing_on_server(handle))
        request = request_new_internal(mount, &kind, handle->inode);
    if (!request) {
        handle_release(mount, handle);
        return;
    }
    /* close() has returned, so the next lock must find these gone. It follows writes. */
    request->handle = handle;
    request_enter_writes(request);
    request_start(request);
}
