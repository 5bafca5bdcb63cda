/* FLUSH comes with each close(2) and gives its result. RELEASE comes once, after the last close has
 * returned. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lock_steps.h"
#include "client/fs/services/lost_lock.h"
#include "client/fs/services/readahead.h"
#include "client/fs/services/recovery.h"

struct flushing {
    struct request request;
    struct lock_owner owner;
    bool has_closed_on_server;
};

static int finish_closing_on_server(struct request *request, int error)
{
    if (error)
        late_error_record(request->fs, request->inode, error);
    return RESTART;
}

static int finish_fflush(struct request *request, int error)
{
    ((struct flushing *)request)->has_closed_on_server = true;
    request->handle->unflushed = cache_written_since(request->inode, request->ticket);
    request->handle->missed_close = false;
    return finish_closing_on_server(request, error);
}

/* After a missed close, only an fsync can still bring the error of the earlier writes. */
static int send_fflush(struct request *request, const struct fid *fid)
{
    if (request->handle->missed_close)
        steps_add(request, P9_TFSYNC, fid)->datasync = true;
    steps_add(request, P9_TFFLUSH, fid);
    return steps_send(request, finish_fflush);
}

static int start_flush(struct request *request)
{
    const struct flushing *flushing = (struct flushing *)request;
    struct handle *handle = request->handle;
    bool is_writable = handle_is_writable(handle);
    struct fid *fid = NULL;
    int status = READY;

    /* Where the mode allows, errors are left to an fsync. */
    bool awaits_writes =
        is_writable && (!fs_pipelines(request->fs) || handle->traits.close_may_fail);
    if (awaits_writes || lock_table_find(request->inode, NULL, &flushing->owner))
        status = check_writes(request, request->inode);
    if (status != READY)
        return status;
    bool needs_fflush = handle->unflushed && handle->traits.close_may_fail &&
                        !flushing->has_closed_on_server &&
                        fs_has_feature(request->fs, P9_FEATURE_FFLUSH);
    if (needs_fflush && fid_is_current(handle->fid))
        return send_fflush(request, steps_hold_fid(request, handle->fid));
    /* The locks go first, since the wait for a lost server can fail the request. */
    status = check_locks_released(request, NULL, &flushing->owner);
    if (status != READY)
        return status;
    if (!needs_fflush)
        return is_writable ? late_error_tell(request->fs, handle->sync_error) : DONE;
    status = check_open_fid(request, handle, &fid);
    return status == READY ? send_fflush(request, fid) : status;
}

static void end_flush(struct request *request, int error)
{
    struct held_lock unlock = {.owner = ((struct flushing *)request)->owner,
                               .range = {0, P9_RANGE_END}};

    (void)error;
    lost_lock_unlock(request->fs, request->inode, &unlock);
}

void op_flush(const struct call *call, struct handle *handle, uint64_t lock_owner)
{
    static const struct request_kind kind = {.size = sizeof(struct flushing),
                                             .start = start_flush,
                                             .ended = end_flush,
                                             .closes = true,
                                             .by_handle = true};

    if (!handle) {
        call_succeed(call);
        return;
    }
    struct flushing *flushing = request_new_on_handle(call, &kind, handle);
    if (!flushing)
        return;
    flushing->owner.id = lock_owner;
    request_start(&flushing->request);
}

static bool needs_closing_on_server(const struct handle *handle)
{
    return handle->unflushed && handle->traits.close_may_fail && fid_is_current(handle->fid);
}

/* Without Tfflush, or after a mapping's writes, only the clunk can bring the error of the server's
 * close. It is too late for close(2), but not for an fsync or a rename. */
static int start_release(struct request *request)
{
    struct handle *handle = request->handle;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_locks_released(request, handle, NULL);
    if (status != READY)
        return status;
    if (!needs_closing_on_server(handle) || fid_has_other_holders(handle->fid))
        return DONE;
    steps_add(request, P9_TCLUNK, steps_hold_fid(request, handle->fid));
    fid_release(handle->fid);
    handle->fid = NULL;
    handle->released = true;
    return steps_send(request, finish_closing_on_server);
}

static void end_release(struct request *request, int error)
{
    (void)error;
    request_leave_writes(request);
}

void op_release(const struct call *call, struct handle *handle)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_release,
                                             .ended = end_release,
                                             .by_handle = true};
    struct fs *fs = call->fs;
    struct request *request = NULL;

    call_succeed(call);
    if (!handle)
        return;
    lost_lock_close(fs, handle);
    readahead_drop(handle);
    if (lock_table_find(handle->inode, handle, NULL) || needs_closing_on_server(handle))
        request = request_new_internal(fs, &kind, handle->inode);
    if (!request) {
        handle_release(fs, handle);
        return;
    }
    /* close(2) has returned, so the next lock must find these gone. Locks wait for writes, so the
     * release counts as one. */
    request->handle = handle;
    request_enter_writes(request);
    request_start(request);
}
