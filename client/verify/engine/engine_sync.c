/* The synchronous engines, which do one I/O at a time and differ in the system call: sync has
 * read(2), psync pread(2), pvsync preadv(2) and pvsync2 preadv2(2), and the writes to match. */
#include "client/verify/engine/local_file.h"
#include "common/base.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

struct sync_engine {
    struct engine engine;
    /* Where the last read(2) or write(2) ended, to save an lseek(2). */
    const struct engine_file *file;
    uint64_t position;
};

static void destroy(struct engine *engine)
{
    free(engine);
}

static void complete(struct engine *engine, struct engine_io *io, ssize_t moved)
{
    engine_complete(engine, io, moved < 0 ? -errno : moved);
}

static void submit_sync(struct engine *engine, struct engine_io *io)
{
    struct sync_engine *last = CONTAINER_OF(engine, struct sync_engine, engine);
    bool in_place = last->file == io->file && last->position == io->range.offset;
    int fd = io->file->handle;
    ssize_t moved = -1;

    if (in_place || lseek(fd, (off_t)io->range.offset, SEEK_SET) >= 0)
        moved = io->direction == DIRECTION_WRITE ? write(fd, io->range.data, io->range.length)
                                                 : read(fd, io->range.data, io->range.length);
    last->file = moved < 0 ? NULL : io->file;
    last->position = io->range.offset + (uint64_t)MAX(moved, 0);
    complete(engine, io, moved);
}

static void submit_psync(struct engine *engine, struct engine_io *io)
{
    int fd = io->file->handle;
    off_t offset = (off_t)io->range.offset;

    complete(engine, io,
             io->direction == DIRECTION_WRITE
                 ? pwrite(fd, io->range.data, io->range.length, offset)
                 : pread(fd, io->range.data, io->range.length, offset));
}

static void submit_pvsync(struct engine *engine, struct engine_io *io)
{
    struct iovec vector = {io->range.data, io->range.length};
    int fd = io->file->handle;
    off_t offset = (off_t)io->range.offset;

    complete(engine, io,
             io->direction == DIRECTION_WRITE ? pwritev(fd, &vector, 1, offset)
                                              : preadv(fd, &vector, 1, offset));
}

static void submit_pvsync2(struct engine *engine, struct engine_io *io)
{
    struct iovec vector = {io->range.data, io->range.length};
    int fd = io->file->handle;
    off_t offset = (off_t)io->range.offset;

    complete(engine, io,
             io->direction == DIRECTION_WRITE ? pwritev2(fd, &vector, 1, offset, 0)
                                              : preadv2(fd, &vector, 1, offset, 0));
}

struct engine *engine_sync_new(void)
{
    static const struct engine_ops ops = {"sync", LOCAL_FILE_OPS, .submit = submit_sync,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct sync_engine), &ops, 1);
}

struct engine *engine_psync_new(void)
{
    static const struct engine_ops ops = {"psync", LOCAL_FILE_OPS, .submit = submit_psync,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, 1);
}

struct engine *engine_pvsync_new(void)
{
    static const struct engine_ops ops = {"pvsync", LOCAL_FILE_OPS, .submit = submit_pvsync,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, 1);
}

struct engine *engine_pvsync2_new(void)
{
    static const struct engine_ops ops = {"pvsync2", LOCAL_FILE_OPS, .submit = submit_pvsync2,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, 1);
}
