/* FALLOCATE, LSEEK and COPY_FILE_RANGE, which 9P2000.L lacks. Without the dialect, each gets the
 * errno that makes the kernel or the program do without. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/recovery.h"

#include <errno.h>
#include <unistd.h>

#define LONGEST_COPY (64 * MIB) /* so that it can be interrupted, and others get their turn */

struct extent_request {
    struct request request; /* its handle is the one changed */
    struct p9_message step;
    struct handle *source; /* of a copy; held */
};

static int finish_seek(struct request *request, int error)
{
    if (error)
        return error;
    uint64_t offset = steps_reply(request, P9_TSEEK)->offset;
    if (offset > INT64_MAX)
        return -EIO;
    request_answer(request, &(struct answer){ANSWER_OFFSET, .offset = offset});
    return DONE;
}

/* Answers as for a file without holes, whose size the steps have fetched. */
static int finish_dense_seek(struct request *request, int error)
{
    const struct p9_tseek *seek = &((struct extent_request *)request)->step.seek;

    if (error)
        return error;
    uint64_t size = steps_reply(request, P9_TGETATTR)->attributes.size;
    if (size > INT64_MAX)
        return -EIO;
    if (seek->offset >= size)
        return -ENXIO;
    uint64_t offset = seek->whence == P9_SEEK_DATA ? seek->offset : size;
    request_answer(request, &(struct answer){ANSWER_OFFSET, .offset = offset});
    return DONE;
}

static int start_seek(struct request *request)
{
    struct fid *fid = NULL;
    /* The kernel writes dirty pages out before the other two, but not before it asks for holes. */
    int status = check_mappings(request);

    if (status == READY)
        status = check_writes(request, request->inode);
    if (status == READY)
        status = check_open_fid(request, request->handle, &fid);
    if (status != READY)
        return status;
    if (!fs_has_dialect(request->fs)) {
        /* The kernel then sees no holes. The driver would turn this errno into another. */
        request_answer(request, &(struct answer){ANSWER_ERROR, .error = -ENOSYS});
        return DONE;
    }
    /* A guest cannot be made to write its dirty pages, so what is a hole here may be data there. */
    if (request->fs->kernel.is_guest && handle_allows_dirty_pages(request->inode)) {
        steps_add_getattr(request, fid);
        return steps_send(request, finish_dense_seek);
    }
    steps_add(request, P9_TSEEK, fid)->seek = ((struct extent_request *)request)->step.seek;
    return steps_send(request, finish_seek);
}

void op_lseek(const struct call *call, struct handle *handle, uint64_t offset, int whence)
{
    static const struct request_kind kind = {
        .size = sizeof(struct extent_request), .start = start_seek, .by_handle = true};
    struct extent_request *seeking = request_new_on_handle(call, &kind, handle);

    if (!seeking)
        return;
    seeking->step.seek =
        (struct p9_tseek){offset, whence == SEEK_DATA ? P9_SEEK_DATA : P9_SEEK_HOLE};
    request_start(&seeking->request);
}

/* How far the kernel takes the file to reach, once it hears of this success. */
static uint64_t end_of(const struct p9_message *step, const struct p9_message *reply)
{
    if (step->type == P9_TCOPY)
        return reply->size > 0 ? step->copy.target_offset + reply->size : 0;
    if (step->fallocate.mode & P9_FALLOCATE_KEEP_SIZE)
        return 0;
    return step->fallocate.offset + step->fallocate.length;
}

static int finish_change(struct request *request, int error)
{
    const struct p9_message *step = &((struct extent_request *)request)->step;
    const struct p9_message *reply = steps_reply(request, step->type);

    if (error)
        return error;
    request->inode->unsynced = request->handle->unflushed = true;
    cache_note_growth(request->inode, end_of(step, reply));
    if (request->token)
        cache_tell_write(request->inode, end_of(step, reply));
    if (step->type == P9_TCOPY)
        request_answer(request, &(struct answer){ANSWER_WRITTEN, .size = (size_t)reply->size});
    return DONE;
}

static int start_change(struct request *request)
{
    struct extent_request *extent = (struct extent_request *)request;
    struct fid *source = NULL;
    struct fid *fid = NULL;
    int status = check_writes(request, request->inode);

    if (status == READY && extent->source)
        status = check_writes(request, extent->source->inode);
    if (status == READY && extent->source)
        status = check_open_fid(request, extent->source, &source);
    if (status == READY)
        status = check_open_fid(request, request->handle, &fid);
    if (status != READY)
        return status;
    if (!fs_has_dialect(request->fs))
        return -EOPNOTSUPP;
    status = check_setid_cleared(request, fid);
    if (status != READY)
        return status;
    extent->step.fid = (source ? source : fid)->number;
    if (source)
        extent->step.copy.target = fid->number;
    *steps_add(request, extent->step.type, fid) = extent->step;
    return steps_send(request, finish_change);
}

static void end_change(struct request *request, int error)
{
    (void)error;
    request_leave_writes(request);
    cache_note_write(&request->fs->cache, request->inode);
    handle_release(request->fs, ((struct extent_request *)request)->source);
}

static void begin_change(const struct call *call, struct handle *handle, struct handle *source,
                         const struct p9_message *step)
{
    static const struct request_kind kind = {.size = sizeof(struct extent_request),
                                             .start = start_change,
                                             .ended = end_change,
                                             .changes = true,
                                             .by_handle = true};
    struct extent_request *extent = request_new_on_handle(call, &kind, handle);

    if (!extent)
        return;
    extent->step = *step;
    extent->source = source ? handle_hold(source) : NULL;
    request_enter_writes(&extent->request);
    request_start(&extent->request);
}

void op_fallocate(const struct call *call, struct handle *handle, int mode, uint64_t offset,
                  uint64_t length)
{
    struct p9_message step = {.type = P9_TFALLOCATE, .fallocate = {(uint32_t)mode, offset, length}};

    /* The other modes shift data, and could not be repeated after a lost connection. */
    if (mode & ~(P9_FALLOCATE_KEEP_SIZE | P9_FALLOCATE_PUNCH_HOLE | P9_FALLOCATE_ZERO_RANGE))
        call_fail(call, -EOPNOTSUPP);
    else
        begin_change(call, handle, NULL, &step);
}

void op_copy_file_range(const struct call *call, struct handle *from, uint64_t from_offset,
                        struct handle *to, uint64_t to_offset, size_t length)
{
    struct p9_message step = {.type = P9_TCOPY,
                              .copy = {.offset = from_offset,
                                       .target_offset = to_offset,
                                       .length = MIN(length, LONGEST_COPY)}};

    begin_change(call, to, from, &step);
}
