#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"

#include <errno.h>

struct reading {
    struct request request;
    uint64_t offset;
    size_t size;
    bool may_look_ahead;
    bool is_inner; /* it began within the file, or at its very end */
    struct buffer *buffer;
};

/* A short answer would be taken for the end of the file, so an error anywhere fails it all. */
static void finish_read(struct request *request, int error)
{
    const struct split_io *transfer = &request->transfer;

    if (!error && transfer->moved < transfer->length)
        kernel_size_note_end(request->inode, transfer->offset + transfer->moved);
    if (!error)
        reply_data(request, transfer->data, transfer->moved);
    request_end(request, error);
}

/* A check: readahead beyond the end lets the read that finds the true end go first. */
static bool follows_the_end(struct reading *reading)
{
    struct inode *inode = reading->request.inode;

    if (reading->is_inner || inode->inner_reads == 0 || !kernel_size_may_be_long(inode))
        return true;
    request_wait(&reading->request, &inode->waiters);
    return false;
}

static void start_read(struct request *request)
{
    struct reading *reading = (struct reading *)request;

    if (!request_follows_writes(request, request->inode) || !follows_the_end(reading) ||
        (reading->may_look_ahead && readahead_serve(request, reading->offset, reading->size)))
        return;
    const struct fid *fid = handle_fid(request, request->handle);
    if (!fid)
        return;
    if (!reading->buffer &&
        !(reading->buffer = buffer_get(&request->mount->buffers, reading->size))) {
        request_end(request, -ENOMEM);
        return;
    }
    request->transfer = (struct split_io){.type = P9_TREAD,
                                          .fid = fid->number,
                                          .iounit = request->handle->iounit,
                                          .offset = reading->offset,
                                          .data = reading->buffer->data,
                                          .length = reading->size,
                                          .file_size = request->inode->attributes.size};
    request_transfer(request, finish_read);
}

static void end_read(struct request *request, int error)
{
    struct reading *reading = (struct reading *)request;

    (void)error;
    if (reading->is_inner && --request->inode->inner_reads == 0)
        request_wake(&request->inode->waiters);
    buffer_release(reading->buffer);
}

void op_read(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
             struct fuse_file_info *file)
{
    static const struct request_kind kind = {
        .size = sizeof(struct reading), .start = start_read, .ended = end_read};
    struct reading *reading = handle_new_request(kernel, &kind, file);

    (void)id;
    if (!reading)
        return;
    struct request *request = &reading->request;
    reading->offset = (uint64_t)offset;
    reading->size = size;
    reading->may_look_ahead =
        !(file->flags & O_DIRECT) && request->mount->options->cache != CACHE_NONE;
    reading->is_inner = reading->offset <= request->inode->attributes.size;
    request->inode->inner_reads += reading->is_inner;
    request->inode->has_pages = true;
    if (reading->may_look_ahead)
        readahead_note_read(request->handle, reading->offset, size);
    request_start(request);
}
