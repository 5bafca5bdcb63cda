/* What the engines share, and the two that have no queue of their own: psync and null. */
#include "client/verify/engine/engine.h"

#include "client/verify/format/stamp.h"
#include "common/base.h"
#include "common/log.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_STEP (256 * MIB)

void *engine_allocate(size_t size, const struct engine_ops *ops, unsigned depth)
{
    struct engine *engine = calloc(1, size);

    if (engine)
        *engine = (struct engine){.ops = ops, .depth = depth};
    else
        log_line("cannot start the %s engine: %s", ops->name, strerror(ENOMEM));
    return engine;
}

void engine_complete(struct engine *engine, struct engine_io *io, int64_t result)
{
    io->result = result;
    io->next = NULL;
    *(engine->first_done ? &engine->last_done->next : &engine->first_done) = io;
    engine->last_done = io;
}

struct engine_io *engine_reap(struct engine *engine, bool wait)
{
    while (engine->ops->poll) {
        engine->ops->poll(engine, wait && !engine->first_done);
        if (engine->first_done || !wait)
            break;
    }
    struct engine_io *done = engine->first_done;
    engine->first_done = NULL;
    return done;
}

static int describe(int fd, struct engine_file *file)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return -EISDIR;
    off_t size = S_ISREG(status.st_mode) ? status.st_size : lseek(fd, 0, SEEK_END);
    if (size < 0 || fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK) != 0)
        return -errno;
    *file = (struct engine_file){.handle = fd,
                                 .size = (uint64_t)size,
                                 .device = status.st_dev,
                                 .inode = status.st_ino,
                                 .is_device = !S_ISREG(status.st_mode)};
    return 0;
}

int engine_local_open(struct engine *engine, const char *path, int flags, struct engine_file *file)
{
    /* Without O_NONBLOCK, a FIFO would hang here instead of being refused. */
    int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);

    (void)engine;
    if (fd < 0)
        return -errno;
    int error = describe(fd, file);
    if (error)
        close(fd);
    return error;
}

int engine_local_close(struct engine *engine, const struct engine_file *file)
{
    (void)engine;
    return close(file->handle) != 0 ? -errno : 0;
}

int engine_local_sync(struct engine *engine, const struct engine_file *file)
{
    (void)engine;
    return fsync(file->handle) != 0 ? -errno : 0;
}

void engine_local_drop_cache(const struct engine_file *file)
{
    /* Dirty pages would stay. A writer has synced its own, and this call would use up the error
     * that its next sync is to report. */
    if ((fcntl(file->handle, F_GETFL) & O_ACCMODE) == O_RDONLY)
        sync_file_range(file->handle, 0, 0,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(file->handle, 0, 0, POSIX_FADV_DONTNEED);
}

void engine_local_reserve(const struct engine_file *file, uint64_t offset, uint64_t length,
                          const atomic_int *interrupted)
{
    struct statvfs space;

    /* A part would only fill the disk. The writes will report whatever is wrong. */
    if (fstatvfs(file->handle, &space) != 0 || length > (uint64_t)space.f_bavail * space.f_frsize)
        return;
    for (uint64_t done = 0; done < length && !*interrupted; done += RESERVE_STEP) {
        if (fallocate(file->handle, FALLOC_FL_KEEP_SIZE, (off_t)(offset + done),
                      (off_t)MIN(length - done, RESERVE_STEP)) != 0)
            return;
    }
}

static void destroy(struct engine *engine)
{
    free(engine);
}

static void psync_submit(struct engine *engine, struct engine_io *io)
{
    ssize_t moved =
        io->direction == DIRECTION_WRITE
            ? pwrite(io->file->handle, io->range.data, io->range.length, (off_t)io->range.offset)
            : pread(io->file->handle, io->range.data, io->range.length, (off_t)io->range.offset);

    engine_complete(engine, io, moved < 0 ? -errno : moved);
}

struct engine *engine_psync_new(void)
{
    static const struct engine_ops ops = {"psync", ENGINE_LOCAL_FILES, .submit = psync_submit,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, 1);
}

static int null_open(struct engine *engine, const char *path, int flags, struct engine_file *file)
{
    (void)engine, (void)flags;
    *file = (struct engine_file){.inode = stamp_file_id(path)};
    return 0;
}

static int null_succeed(struct engine *engine, const struct engine_file *file)
{
    (void)engine, (void)file;
    return 0;
}

static void null_submit(struct engine *engine, struct engine_io *io)
{
    engine_complete(engine, io, (int64_t)io->range.length);
}

struct engine *engine_null_new(unsigned depth)
{
    static const struct engine_ops ops = {"null",
                                          .open = null_open,
                                          .close = null_succeed,
                                          .sync = null_succeed,
                                          .submit = null_submit,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, depth);
}
