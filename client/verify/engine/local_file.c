#include "client/verify/engine/local_file.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_STEP (256 * MIB)

static int describe(int fd, struct engine_file *file)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return -EISDIR;
    off_t size = S_ISREG(status.st_mode) ? status.st_size : lseek(fd, 0, SEEK_END);
    if (size < 0)
        return -errno;
    if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK) != 0)
        return -errno;
    *file = (struct engine_file){.handle = fd,
                                 .size = (uint64_t)size,
                                 .device = status.st_dev,
                                 .inode = status.st_ino,
                                 .is_device = !S_ISREG(status.st_mode)};
    if (!S_ISBLK(status.st_mode))
        return 0;
    /* A device is the same by whichever node it is reached. */
    file->device = status.st_rdev;
    file->inode = 0;
    return ioctl(fd, BLKSSZGET, &file->sector_size) != 0 ? -errno : 0;
}

int local_file_open(struct engine *engine, const char *path, int flags, struct engine_file *file)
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

int local_file_close(struct engine *engine, const struct engine_file *file)
{
    (void)engine;
    return close(file->handle) != 0 ? -errno : 0;
}

int local_file_sync(struct engine *engine, const struct engine_file *file, bool data_only)
{
    int result = data_only ? fdatasync(file->handle) : fsync(file->handle);

    (void)engine;
    return result != 0 ? -errno : 0;
}

int local_file_sync_directory(struct engine *engine, const char *path)
{
    char parent[PATH_MAX];
    int error = engine_parent(path, parent);

    (void)engine;
    if (error)
        return error;
    int fd = open(*parent ? parent : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    error = fsync(fd) != 0 ? -errno : 0;
    close(fd);
    return engine_directory_result(error);
}

int local_file_remove(struct engine *engine, const char *path)
{
    (void)engine;
    return unlink(path) != 0 ? -errno : 0;
}

void local_file_drop_cache(const struct engine_file *file)
{
    /* POSIX_FADV_DONTNEED skips dirty pages, so a reader writes them back first. A writer has
     * synced its own, and sync_file_range(2) would consume the write-back error that its next
     * fsync(2) must report. */
    if ((fcntl(file->handle, F_GETFL) & O_ACCMODE) == O_RDONLY)
        sync_file_range(file->handle, 0, 0,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(file->handle, 0, 0, POSIX_FADV_DONTNEED);
}

bool local_file_reserve(const struct engine_file *file, uint64_t offset, uint64_t length,
                        enum engine_reservation reservation, const atomic_int *interrupted)
{
    int mode = reservation == ENGINE_SPACE ? FALLOC_FL_KEEP_SIZE : 0;
    struct statvfs space;

    if (reservation == ENGINE_SIZE)
        return ftruncate(file->handle, (off_t)(offset + length)) == 0;
    /* If not all of it fits, reserve nothing: a part would only fill the disk. The writes will
     * report the error. */
    if (fstatvfs(file->handle, &space) != 0 || length > (uint64_t)space.f_bavail * space.f_frsize)
        return false;
    for (uint64_t done = 0; done < length; done += RESERVE_STEP) {
        if (*interrupted || fallocate(file->handle, mode, (off_t)(offset + done),
                                      (off_t)MIN(length - done, RESERVE_STEP)) != 0)
            return false;
    }
    return true;
}

void local_file_trim(const struct engine_file *file, uint64_t old_size, uint64_t size)
{
    struct stat status;

    if (fstat(file->handle, &status) == 0 && (uint64_t)status.st_size == old_size &&
        ftruncate(file->handle, (off_t)size) != 0)
        log_line("cannot cut a file back to what was written: %s", strerror(errno));
}
