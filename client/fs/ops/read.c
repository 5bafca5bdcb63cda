/* READ. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/readahead.h"
#include "client/fs/services/recovery.h"

#include <errno.h>

struct reading {
    struct request request;
    uint64_t offset;
    size_t size;
    bool may_read_ahead;
    bool is_inner;                 /* it began within the file, or at its very end */
    struct scatter_position pages; /* the call's; held */
    struct buffer *buffer;         /* if it has none */
};

/* A short answer would be taken for the end of the file, so an error anywhere fails it all. */
static int finish_read(struct request *request, int error)
{
    const struct split_io *io = &request->io;

    if (error)
        return error;
    if (io->moved < io->length)
        cache_tell_end(&request->fs->cache, request->inode, io->offset + io->moved);
    if (io->data)
        request_answer_data(request, io->data, io->moved);
    else
        request_answer(request, &(struct answer){ANSWER_DATA_IN_PLACE, .size = io->moved});
    return DONE;
}

/* The kernel lowers i_size to the first short read that it gets. If the file has shrunk, its own
 * readahead may lie wholly beyond the end, and must let the read that finds the true end go first.
 */
static int check_inner_reads(struct reading *reading)
{
    struct inode *inode = reading->request.inode;

    if (reading->is_inner || inode->inner_reads == 0 || !cache_size_may_be_long(inode))
        return READY;
    return request_wait(&reading->request, &inode->waiters);
}

static int send_read(struct reading *reading)
{
    struct request *request = &reading->request;
    struct fid *fid = NULL;
    int status = check_open_fid(request, request->handle, &fid);

    if (status != READY)
        return status;
    if (!reading->pages.scatter && !reading->buffer) {
        reading->buffer = buffer_get(&request->fs->buffers, reading->size);
        if (!reading->buffer)
            return -ENOMEM;
    }
    request->io = (struct split_io){.type = P9_TREAD,
                                    .fid = fid->number,
                                    .iounit = request->handle->iounit,
                                    .offset = reading->offset,
                                    .data = reading->buffer ? reading->buffer->data : NULL,
                                    .pages = reading->pages,
                                    .length = reading->size,
                                    .file_size = request->inode->attributes.size};
    return steps_send_io(request, finish_read);
}

static int start_read(struct request *request)
{
    struct reading *reading = (struct reading *)request;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_inner_reads(reading);
    if (status != READY)
        return status;
    if (!reading->may_read_ahead)
        return send_read(reading);
    switch (readahead_serve(request, reading->offset, reading->size)) {
    case READAHEAD_ANSWERED:
        return DONE;
    case READAHEAD_ON_ITS_WAY:
        return request_wait(request, &request->inode->waiters);
    default:
        return send_read(reading);
    }
}

static void end_read(struct request *request, int error)
{
    struct reading *reading = (struct reading *)request;

    (void)error;
    request->inode->inner_reads -= reading->is_inner;
    if (reading->is_inner && request->inode->inner_reads == 0)
        request_wake(&request->inode->waiters);
    buffer_release(reading->buffer);
    scatter_release(reading->pages.scatter);
}

void op_read(const struct call *call, struct handle *handle, uint64_t offset, size_t size,
             int flags)
{
    static const struct request_kind kind = {
        .size = sizeof(struct reading), .start = start_read, .ended = end_read};
    struct reading *reading = request_new_on_handle(call, &kind, handle);

    if (!reading)
        return;
    reading->offset = offset;
    reading->size = size;
    reading->pages = call->pages;
    scatter_hold(call->pages.scatter);
    reading->may_read_ahead = !(flags & O_DIRECT) && fs_caches(call->fs);
    reading->is_inner = offset <= handle->inode->attributes.size;
    handle->inode->inner_reads += reading->is_inner;
    cache_tell_pages(handle->inode);
    if (reading->may_read_ahead)
        readahead_note_read(handle, offset, size);
    request_start(&reading->request);
}
