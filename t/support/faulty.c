/* A FUSE file system that shows a directory and fails on request: faulty DIRECTORY MOUNTPOINT.
 *
 * While the directory has a symbolic link such as ".write" -> "122 4096", that operation fails with
 * errno 122 wherever it reaches past offset 4096. The operations are read, write, fsync and flush.
 * With ".skip" -> "100 200", writes silently leave out the bytes from offset 100 up to 200. With
 * ".stale", reads give what lies 4096 bytes earlier there, like a buffer that was not refilled.
 * Nothing is cached between opens, so stopping the process hangs every request. */
#define FUSE_USE_VERSION 31

#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

/* FUSE_STATX, which the headers of Linux 6.5 and earlier lack. */
#define OPCODE_STATX 52

static int fault(const char *link, off_t end)
{
    char text[64] = "";
    char *rest;

    if (readlink(link, text, sizeof text - 1) < 0)
        return 0;
    int error = (int)strtol(text, &rest, 10);
    return end > strtol(rest, NULL, 10) ? -error : 0;
}

/* The part of a request that the link covers, counted from the request's start. */
static bool is_covered(const char *link, off_t offset, size_t size, off_t *from, off_t *to)
{
    char text[64] = "";
    char *rest;

    if (readlink(link, text, sizeof text - 1) < 0)
        return false;
    *from = strtol(text, &rest, 10) - offset;
    *to = strtol(rest, NULL, 10) - offset;
    *from = MAX(*from, 0);
    *to = MIN(*to, (off_t)size);
    return *from < *to;
}

static int result_of(ssize_t result)
{
    return result < 0 ? -errno : (int)result;
}

static const char *local(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    return result_of(file ? fstat((int)file->fh, status) : lstat(local(path), status));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    int fd = open(local(path), file->flags & ~O_DIRECT, mode);

    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    return on_create(path, 0, file);
}

static int on_read(const char *path, char *data, size_t size, off_t offset,
                   struct fuse_file_info *file)
{
    int error = fault(".read", offset + (off_t)size);
    int fd = (int)file->fh, result = error ? error : result_of(pread(fd, data, size, offset));
    off_t from, to;

    (void)path;
    if (is_covered(".stale", offset, size, &from, &to) &&
        pread(fd, data + from, (size_t)(to - from), offset + from - 4096) < 0)
        return -errno;
    return result;
}

static int on_write(const char *path, const char *data, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    int error = fault(".write", offset + (off_t)size);
    int fd = (int)file->fh;
    off_t from, to;

    (void)path;
    if (error || !is_covered(".skip", offset, size, &from, &to))
        return error ? error : result_of(pwrite(fd, data, size, offset));
    if (pwrite(fd, data, (size_t)from, offset) < 0 ||
        pwrite(fd, data + to, size - (size_t)to, offset + to) < 0)
        return -errno;
    return (int)size;
}

static int on_fsync(const char *path, int data_only, struct fuse_file_info *file)
{
    (void)path, (void)data_only, (void)file;
    return fault(".fsync", 1);
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
    (void)path, (void)file;
    return fault(".flush", 1);
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return result_of(close((int)file->fh));
}

static int on_truncate(const char *path, off_t size, struct fuse_file_info *file)
{
    return result_of(file ? ftruncate((int)file->fh, size) : truncate(local(path), size));
}

static int on_chmod(const char *path, mode_t mode, struct fuse_file_info *file)
{
    (void)file;
    return result_of(chmod(local(path), mode));
}

static int on_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *file)
{
    (void)file;
    return result_of(utimensat(AT_FDCWD, local(path), times, 0));
}

static int on_mkdir(const char *path, mode_t mode)
{
    return result_of(mkdir(local(path), mode));
}

static int on_unlink(const char *path)
{
    return result_of(unlink(local(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    return result_of(renameat2(AT_FDCWD, local(from), AT_FDCWD, local(to), flags));
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    (void)connection;
    config->hard_remove = 1;
    return NULL;
}

/* Like fuse_loop, but refuses FUSE_STATX itself. A libfuse 3.18.2 that was built without statx, as
 * conda-forge's is, drops that request unanswered, and the caller then hangs. */
static int serve(struct fuse_session *session)
{
    struct fuse_buf buffer = {0};
    int result;

    while ((result = fuse_session_receive_buf(session, &buffer)) > 0) {
        const struct fuse_in_header *request = buffer.mem;
        struct fuse_out_header refusal = {sizeof refusal, -ENOSYS, request->unique};

        if (request->opcode != OPCODE_STATX)
            fuse_session_process_buf(session, &buffer);
        else if (write(fuse_session_fd(session), &refusal, sizeof refusal) < 0)
            perror("faulty: cannot refuse FUSE_STATX");
    }
    free(buffer.mem);
    return result;
}

int main(int argc, char *argv[])
{
    static const struct fuse_operations operations = {
        .init = on_init,
        .getattr = on_getattr,
        .create = on_create,
        .open = on_open,
        .read = on_read,
        .write = on_write,
        .fsync = on_fsync,
        .flush = on_flush,
        .release = on_release,
        .truncate = on_truncate,
        .chmod = on_chmod,
        .utimens = on_utimens,
        .mkdir = on_mkdir,
        .unlink = on_unlink,
        .rename = on_rename,
    };
    char options[] = "-oallow_other,attr_timeout=0,entry_timeout=0";

    if (argc != 3) {
        fputs("usage: faulty DIRECTORY MOUNTPOINT\n", stderr);
        return 2;
    }
    char *words[] = {argv[0], options, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, words);
    struct fuse *fuse = fuse_new(&arguments, &operations, sizeof operations, NULL);
    if (!fuse || fuse_mount(fuse, argv[2]) != 0 || chdir(argv[1]) != 0)
        return EXIT_FAILURE;
    return serve(fuse_get_session(fuse)) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
