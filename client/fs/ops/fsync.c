/* FSYNC, which is also where a file's late errors are reported. */
#include "client/fs/core/pipeline.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/recovery.h"

#include <errno.h>

struct syncing {
    struct request request;
    bool data_only;
};

static int finish_fsync(struct request *request, int error)
{
    struct inode *inode = request->inode;

    if (!error && !cache_written_since(inode, request->ticket))
        inode->unsynced = false;
    if (request->abandoned) {
        /* The host reports an error only once, so it is kept for the next fsync. */
        if (error && error != -EINTR)
            late_error_record(request->fs, inode, error);
        return error;
    }
    int earlier = late_error_take(request->fs, request->handle);
    if (!earlier && inode->lost_writes)
        earlier = -EIO;
    inode->lost_writes = false;
    return earlier ? earlier : error;
}

static int start_fsync(struct request *request)
{
    struct fid *fid = NULL;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_pipeline(request, UINT64_MAX);
    if (status == READY)
        status = check_open_fid(request, request->handle, &fid);
    if (request->inode->existence == INODE_NEVER_MADE && status < 0 && request->handle->sync_error)
        return late_error_take(request->fs, request->handle);
    if (status != READY)
        return status;
    steps_add(request, P9_TFSYNC, fid)->datasync = ((struct syncing *)request)->data_only;
    return steps_send(request, finish_fsync);
}

void op_fsync(const struct call *call, struct handle *handle, bool data_only)
{
    static const struct request_kind kind = {
        .size = sizeof(struct syncing), .start = start_fsync, .by_handle = true};
    struct syncing *syncing = request_new_on_handle(call, &kind, handle);

    if (!syncing)
        return;
    syncing->data_only = data_only;
    request_start(&syncing->request);
}
