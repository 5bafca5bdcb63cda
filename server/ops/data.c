#include "server/ops/data.h"

#include "server/fs/owner_xattr.h"
#include "server/ops/xattr.h"
#include "server/session/pacing.h"
#include "server/session/step.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

/* Keeps one Tcopy short enough for the client to show progress and to be interrupted. */
#define MAX_COPY (64 * MIB)

int data_clear_mapped_setid(const struct step *step, struct file *file)
{
    if (!step->attribute_options.mapped || step->identity.mapped_uid == 0 || file->setid_cleared)
        return 0;
    file->setid_cleared = true;
    return owner_xattr_clear_setid(file->fd);
}

/* step.flag: try RWF_NOWAIT. step.progress: the bytes read so far. */
static int read_prepare(struct request *request)
{
    struct step *step = &request->step;

    step_set_reply_room(request, request->in.io.count);
    if (step->fid->xattr)
        return xattr_read(request);
    if (request->in.io.offset > INT64_MAX)
        return -EINVAL;
    if (S_ISDIR(step->main.node->type))
        return -EISDIR;
    step->flag = !step->main.node->filesystem->lacks_nowait;
    step->transfer = step->room;
    return step->room > 0 ? NEXT_WORK : NEXT_REPLY;
}

static int read_work(struct request *request)
{
    struct step *step = &request->step;

    while (step->progress < step->room) {
        struct iovec rest = {step->buffer->data + step->progress, step->room - step->progress};
        off_t offset = (off_t)(request->in.io.offset + step->progress);
        ssize_t count = step->flag ? preadv2(step->file->fd, &rest, 1, offset, RWF_NOWAIT) : 0;
        /* In Linux 5.9 and 5.10, RWF_NOWAIT can give 0 before the end: see BUGS in readv(2). */
        if (count == 0)
            count = pread(step->file->fd, rest.iov_base, rest.iov_len, offset);
        if (count < 0)
            return -errno;
        step->progress += (size_t)count;
        /* A short count may also mean that the rest is not cached, or cannot be read. */
        if (count == 0)
            break;
    }
    return 0;
}

static int read_finish(struct request *request, int error)
{
    struct step *step = &request->step;

    /* Again without RWF_NOWAIT, and offloaded if the data is not in the page cache. */
    if (step->flag && (error == -EAGAIN || error == -EOPNOTSUPP)) {
        step->flag = false;
        step->main.node->filesystem->lacks_nowait = error == -EOPNOTSUPP;
        request->job.waits = error == -EAGAIN;
        step->progress = 0;
        step_release_reply(request);
        return NEXT_WORK;
    }
    pacing_settle(request, step->progress);
    /* An error is not turned into a short count, which clients may take for the end of the file. */
    if (error)
        return error;
    request->out.payload.count = (uint32_t)step->progress;
    request->session->counters.bytes_read += step->progress;
    return NEXT_REPLY;
}

const struct operation op_read = {.flags = ON_OPENED | ON_XATTR_TOO | RESTARTS,
                                  .prepare = read_prepare,
                                  .work = read_work,
                                  .finish = read_finish};

/* step.progress: the bytes written so far. */
static int write_prepare(struct request *request)
{
    if (request->in.type == P9_TAPPEND)
        request->in.io.offset = 0;
    if (request->step.fid->xattr)
        return xattr_write(request);
    if (request->in.io.offset > INT64_MAX)
        return -EINVAL;
    request->job.waits = request->step.file->flags & O_DSYNC;
    request->step.transfer = request->in.payload.count;
    return NEXT_WORK;
}

static int write_work(struct request *request)
{
    struct step *step = &request->step;
    const struct p9_payload *payload = &request->in.payload;
    int error = file_is_writable(step->file) ? data_clear_mapped_setid(step, step->file) : -EBADF;

    while (!error && step->progress < payload->count) {
        struct iovec rest = {(uint8_t *)unconst(payload->data) + step->progress,
                             payload->count - step->progress};
        off_t offset = (off_t)(request->in.io.offset + step->progress);
        ssize_t count = request->in.type == P9_TAPPEND
                            ? pwritev2(step->file->fd, &rest, 1, 0, RWF_APPEND)
                            : pwrite(step->file->fd, rest.iov_base, rest.iov_len, offset);
        if (count > 0)
            step->progress += (size_t)count;
        else
            error =
                count < 0 ? -errno : -EIO; /* Linux's client would retry a count of 0 for ever */
    }
    return step->progress > 0 ? 0 : error;
}

static int write_finish(struct request *request, int error)
{
    request->out.count = (uint32_t)request->step.progress;
    request->session->counters.bytes_written += request->step.progress;
    return error;
}

const struct operation op_write = {.flags = ON_OPENED | ON_XATTR_TOO | MODIFIES | WRITES_DATA,
                                   .prepare = write_prepare,
                                   .work = write_work,
                                   .finish = write_finish};

static int fsync_work(struct request *request)
{
    return file_sync(request->step.file, request->in.datasync != 0);
}

const struct operation op_fsync = {.flags = ON_OPENED | WAITS, .work = fsync_work};

_Static_assert(FALLOC_FL_KEEP_SIZE == P9_FALLOCATE_KEEP_SIZE &&
                   FALLOC_FL_PUNCH_HOLE == P9_FALLOCATE_PUNCH_HOLE &&
                   FALLOC_FL_ZERO_RANGE == P9_FALLOCATE_ZERO_RANGE && SEEK_DATA == P9_SEEK_DATA &&
                   SEEK_HOLE == P9_SEEK_HOLE,
               "the wire has the values of Linux");

static int fallocate_work(struct request *request)
{
    const uint32_t known =
        P9_FALLOCATE_KEEP_SIZE | P9_FALLOCATE_PUNCH_HOLE | P9_FALLOCATE_ZERO_RANGE;
    const struct p9_tfallocate *in = &request->in.fallocate;
    struct file *file = request->step.file;

    if (in->mode & ~known)
        return -EOPNOTSUPP;
    if (fallocate(file->fd, (int)in->mode, (off_t)in->offset, (off_t)in->length) != 0)
        return -errno;
    return data_clear_mapped_setid(&request->step, file);
}

const struct operation op_fallocate = {.flags = ON_OPENED | MODIFIES | WRITES_DATA,
                                       .work = fallocate_work};

static int seek_work(struct request *request)
{
    const struct p9_tseek *in = &request->in.seek;

    if ((in->whence != P9_SEEK_DATA && in->whence != P9_SEEK_HOLE) ||
        !S_ISREG(request->step.main.node->type))
        return -EINVAL;
    off_t offset = lseek(request->step.file->fd, (off_t)in->offset, (int)in->whence);
    request->out.offset = (uint64_t)offset;
    return offset < 0 ? -errno : 0;
}

const struct operation op_seek = {.flags = ON_OPENED, .work = seek_work};

static int copy_prepare(struct request *request)
{
    int error = step_take_other_fid(request, request->in.copy.target);

    if (error)
        return error;
    request->step.transfer =
        pacing_limit_copy(&request->step, (uint32_t)MIN(request->in.copy.length, MAX_COPY));
    return request->step.other_file ? NEXT_WORK : -EBADF;
}

static int copy_work(struct request *request)
{
    const struct p9_tcopy *in = &request->in.copy;
    struct step *step = &request->step;
    off_t from = (off_t)in->offset;
    off_t to = (off_t)in->target_offset;
    ssize_t count =
        copy_file_range(step->file->fd, &from, step->other_file->fd, &to, step->transfer, 0);

    request->out.size = (uint64_t)count;
    return count < 0 ? -errno : data_clear_mapped_setid(step, step->other_file);
}

static int copy_finish(struct request *request, int error)
{
    pacing_settle(request, error ? 0 : request->out.size);
    return error;
}

const struct operation op_copy = {.flags = ON_OPENED | MODIFIES | WRITES_DATA | WAITS,
                                  .prepare = copy_prepare,
                                  .work = copy_work,
                                  .finish = copy_finish};
