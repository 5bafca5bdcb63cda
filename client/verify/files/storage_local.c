#include "client/verify/files/storage.h"

#include "client/verify/base/whole_io.h"
#include "common/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int result_of(int result)
{
    return result < 0 ? -errno : 0;
}

/* Returns a descriptor or a negative errno. Without O_NONBLOCK, a FIFO in the place of a file would
 * hang here. */
static int open_entry(struct storage_entry entry, int flags)
{
    int fd = openat(entry.directory, entry.name,
                    flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);

    return fd < 0 ? -errno : fd;
}

/* Closing can report a failed write. An earlier error wins. */
static int close_after(int fd, int error)
{
    int result = result_of(close(fd));

    return error ? error : result;
}

static int open_root(struct storage *storage, const char *path, int *directory)
{
    (void)storage;
    *directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return result_of(*directory);
}

static int open_directory(struct storage *storage, struct storage_entry entry, int *directory)
{
    (void)storage;
    *directory = open_entry(entry, O_RDONLY | O_DIRECTORY);
    return *directory < 0 ? *directory : 0;
}

static void close_directory(struct storage *storage, int directory)
{
    (void)storage;
    close(directory);
}

static int make_directory(struct storage *storage, struct storage_entry entry)
{
    (void)storage;
    return result_of(mkdirat(entry.directory, entry.name, 0777));
}

static int create_file(struct storage *storage, struct storage_entry entry)
{
    int fd = open_entry(entry, O_WRONLY | O_CREAT | O_EXCL);

    (void)storage;
    return fd < 0 ? fd : close_after(fd, 0);
}

static int write_file(struct storage *storage, struct storage_entry entry, const uint8_t *data,
                      size_t length, bool sync)
{
    int fd = open_entry(entry, O_WRONLY);

    (void)storage;
    if (fd < 0)
        return fd;
    int error = whole_write(fd, data, length, 0);
    if (!error && sync)
        error = result_of(fsync(fd));
    return close_after(fd, error);
}

static int rename_file(struct storage *storage, struct storage_entry from, struct storage_entry to)
{
    (void)storage;
    return result_of(renameat(from.directory, from.name, to.directory, to.name));
}

static int link_file(struct storage *storage, struct storage_entry from, struct storage_entry to)
{
    (void)storage;
    return result_of(linkat(from.directory, from.name, to.directory, to.name, 0));
}

static int remove_entry(struct storage *storage, struct storage_entry entry, bool is_directory)
{
    (void)storage;
    return result_of(unlinkat(entry.directory, entry.name, is_directory ? AT_REMOVEDIR : 0));
}

static int sync_file(struct storage *storage, struct storage_entry entry)
{
    return write_file(storage, entry, NULL, 0, true);
}

static int sync_directory(struct storage *storage, int directory)
{
    (void)storage;
    return engine_directory_result(result_of(fsync(directory)));
}

static int sync_all(struct storage *storage, int directory)
{
    (void)storage;
    return result_of(syncfs(directory));
}

static int stat_entry(struct storage *storage, struct storage_entry entry,
                      struct storage_attributes *attributes)
{
    struct stat status;

    (void)storage;
    if (fstatat(entry.directory, entry.name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return -errno;
    *attributes =
        (struct storage_attributes){status.st_mode, (uint64_t)status.st_size, status.st_nlink};
    return 0;
}

static int list_directory(struct storage *storage, int directory, storage_list_fn *take,
                          void *context)
{
    int fd = open_entry((struct storage_entry){directory, "."}, O_RDONLY | O_DIRECTORY);
    const struct dirent *entry;

    (void)storage;
    if (fd < 0)
        return fd;
    DIR *stream = fdopendir(fd);
    if (!stream)
        return close_after(fd, -errno);
    do {
        errno = 0;
        entry = readdir(stream);
    } while (entry && take(context, entry->d_name, entry->d_type));
    int error = entry ? 0 : -errno;
    closedir(stream);
    return error;
}

static int read_file(struct storage *storage, struct storage_entry entry, uint8_t *data,
                     size_t *length)
{
    int fd = open_entry(entry, O_RDONLY);

    if (fd < 0)
        return fd;
    if (storage->drops_cache)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return close_after(fd, whole_read(fd, data, length));
}

static void destroy(struct storage *storage)
{
    free(storage);
}

struct storage *storage_local_new(void)
{
    static const struct storage_ops ops = {"psync",
                                           .open_root = open_root,
                                           .open_directory = open_directory,
                                           .close_directory = close_directory,
                                           .make_directory = make_directory,
                                           .create = create_file,
                                           .write = write_file,
                                           .rename = rename_file,
                                           .link = link_file,
                                           .remove = remove_entry,
                                           .sync_file = sync_file,
                                           .sync_directory = sync_directory,
                                           .sync_all = sync_all,
                                           .stat = stat_entry,
                                           .list = list_directory,
                                           .read = read_file,
                                           .destroy = destroy};
    struct storage *storage = calloc(1, sizeof *storage);

    if (storage)
        storage->ops = &ops;
    else
        log_line("no memory for a job");
    return storage;
}
