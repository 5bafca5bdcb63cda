/* What 9P2000.L lacks for a file's extents. Without the dialect, each gets the errno that makes the
 * kernel or the program do without. */
#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"

#include <errno.h>
#include <unistd.h>

#define LONGEST_COPY (64 * MIB) /* so that it can be interrupted, and others get their turn */

struct extent_request {
    struct request request; /* its handle is the one changed */
    struct p9_message step;
    struct handle *source; /* held, or NULL */
};

/* How far the kernel takes the file to reach, once it hears of this success. */
static uint64_t end_of(const struct p9_message *step, const struct p9_message *reply)
{
    if (step->type == P9_TCOPY)
        return reply->size > 0 ? step->copy.target_offset + reply->size : 0;
    if (step->type == P9_TFALLOCATE && !(step->fallocate.mode & P9_FALLOCATE_KEEP_SIZE))
        return step->fallocate.offset + step->fallocate.length;
    return 0;
}

static void finish_extent(struct request *request, int error)
{
    const struct p9_message *reply = &request->chain.replies[0];

    if (error) {
        request_end(request, error);
        return;
    }
    request->inode->unsynced |= reply->type != P9_RSEEK;
    request->handle->unflushed |= reply->type != P9_RSEEK;
    if (request->kernel)
        kernel_size_note_write(request->inode, end_of(&request->chain.steps[0], reply));
    if (reply->type == P9_RCOPY)
        reply_written(request, (size_t)reply->size);
    else if (reply->type == P9_RSEEK && reply->offset <= INT64_MAX)
        reply_offset(request, reply->offset);
    request_end(request, reply->type == P9_RFALLOCATE ? 0 : -EIO);
}

static void start_extent(struct request *request)
{
    struct extent_request *extent = (struct extent_request *)request;
    const struct fid *source = NULL;

    /* The kernel writes dirty pages out before the other two, but not before it asks for holes. */
    if (extent->step.type == P9_TSEEK && !request_follows_mappings(request))
        return;
    if (!request_follows_writes(request, request->inode) ||
        (extent->source && (!request_follows_writes(request, extent->source->inode) ||
                            !(source = handle_fid(request, extent->source)))))
        return;
    const struct fid *fid = handle_fid(request, request->handle);
    if (!fid)
        return;
    if (!mount_has_dialect(request->mount)) {
        if (extent->step.type == P9_TSEEK)
            reply_error(request, -ENOSYS); /* the kernel then sees no holes */
        request_end(request, -EOPNOTSUPP);
        return;
    }
    extent->step.fid = (source ? source : fid)->number;
    if (source)
        extent->step.copy.target = fid->number;
    *request_step(request, extent->step.type, fid) = extent->step;
    request_send(request, finish_extent);
}

static void end_change(struct request *request, int error)
{
    (void)error;
    request_leave_writes(request);
    cache_note_write(request->mount, request->inode);
    handle_release(request->mount, ((struct extent_request *)request)->source);
}

static void begin(fuse_req_t kernel, const struct fuse_file_info *file,
                  const struct fuse_file_info *source, const struct p9_message *step)
{
    static const struct request_kind seek_kind = {
        .size = sizeof(struct extent_request), .start = start_extent, .by_handle = true};
    static const struct request_kind change_kind = {.size = sizeof(struct extent_request),
                                                    .start = start_extent,
                                                    .ended = end_change,
                                                    .changes = true,
                                                    .by_handle = true};
    struct extent_request *extent =
        handle_new_request(kernel, step->type == P9_TSEEK ? &seek_kind : &change_kind, file);

    if (!extent)
        return;
    extent->step = *step;
    extent->source = source ? handle_hold(handle_of(source)) : NULL;
    if (step->type != P9_TSEEK)
        request_enter_writes(&extent->request);
    request_start(&extent->request);
}

void op_fallocate(fuse_req_t kernel, fuse_ino_t id, int mode, off_t offset, off_t length,
                  struct fuse_file_info *file)
{
    (void)id;
    /* The other modes shift data, and could not be repeated. */
    if (mode & ~(P9_FALLOCATE_KEEP_SIZE | P9_FALLOCATE_PUNCH_HOLE | P9_FALLOCATE_ZERO_RANGE))
        fuse_reply_err(kernel, EOPNOTSUPP);
    else
        begin(kernel, file, NULL,
              &(struct p9_message){
                  .type = P9_TFALLOCATE,
                  .fallocate = {(uint32_t)mode, (uint64_t)offset, (uint64_t)length}});
}

void op_lseek(fuse_req_t kernel, fuse_ino_t id, off_t offset, int whence,
              struct fuse_file_info *file)
{
    (void)id;
    begin(kernel, file, NULL,
          &(struct p9_message){
              .type = P9_TSEEK,
              .seek = {(uint64_t)offset, whence == SEEK_DATA ? P9_SEEK_DATA : P9_SEEK_HOLE}});
}

void op_copy_file_range(fuse_req_t kernel, fuse_ino_t from, off_t from_offset,
                        struct fuse_file_info *from_file, fuse_ino_t to, off_t to_offset,
                        struct fuse_file_info *to_file, size_t length, int flags)
{
    (void)from, (void)to, (void)flags;
    begin(kernel, to_file, from_file,
          &(struct p9_message){.type = P9_TCOPY,
                               .copy = {.offset = (uint64_t)from_offset,
                                        .target_offset = (uint64_t)to_offset,
                                        .length = MIN(length, LONGEST_COPY)}});
}
