#include "server/fs/hostfs.h"

#include "common/base.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct host_path host_path(int fd, const char *name)
{
    struct host_path path;

    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d%s%s", fd, *name ? "/" : "", name);
    return path;
}

static int open_at(int directory, const char *name, int flags, mode_t mode)
{
    int fd = openat(directory, name, flags | O_CLOEXEC | O_NOCTTY, mode);

    /* Only a file's owner may leave its atime alone, and that is no reason to refuse the open. */
    if (fd < 0 && errno == EPERM && (flags & O_NOATIME))
        fd = openat(directory, name, (flags & ~O_NOATIME) | O_CLOEXEC | O_NOCTTY, mode);
    return fd < 0 ? -errno : fd;
}

int host_open_proc(void)
{
    return open_at(AT_FDCWD, "/proc/self/fd", O_PATH | O_DIRECTORY, 0);
}

int host_reopen(int proc, int fd, int flags)
{
    char number[16];

    snprintf(number, sizeof number, "%d", fd);
    return open_at(proc, number, flags, 0);
}

int host_access_mode(int fd)
{
    return fcntl(fd, F_GETFL) & O_ACCMODE;
}

int host_create(int directory, const char *name, int flags, mode_t mode)
{
    return open_at(directory, name, flags | O_CREAT | O_EXCL | O_NOFOLLOW, mode);
}

struct file_id host_id_of(const struct statx *status)
{
    const struct statx_timestamp *birth = &status->stx_btime;

    return (struct file_id){
        .device = makedev(status->stx_dev_major, status->stx_dev_minor),
        .inode = status->stx_ino,
        .birth =
            status->stx_mask & STATX_BTIME ? (uint64_t)birth->tv_sec * SECOND + birth->tv_nsec : 0,
        .mount.id = status->stx_mask & STATX_MNT_ID ? status->stx_mnt_id : 0,
    };
}

bool host_same_file(const struct file_id *one, const struct file_id *other)
{
    bool births_tell =
        one->birth && other->birth && !one->mount.is_overlay && !other->mount.is_overlay;

    return one->mount.id == other->mount.id && one->device == other->device &&
           one->inode == other->inode && (!births_tell || one->birth == other->birth);
}

int host_peek(int directory, const char *name, struct found *found)
{
    struct statx status;

    if (statx(directory, name,
              AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
              STATX_TYPE | STATX_INO | STATX_BTIME | STATX_MNT_ID, &status) != 0)
        return -errno;
    *found = (struct found){-1, status.stx_mode & S_IFMT, host_id_of(&status)};
    return 0;
}

/* Takes the result of an open. */
static int identify(int fd, struct found *found)
{
    if (fd < 0)
        return fd;
    int error = host_peek(fd, "", found);
    if (error)
        close(fd);
    else
        found->fd = fd;
    return error;
}

int host_find_root(const char *path, struct found *found)
{
    return identify(open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0), found);
}

int host_find(int directory, const char *name, struct found *found)
{
    return identify(open_at(directory, name, O_PATH | O_NOFOLLOW, 0), found);
}

int host_find_open(int proc, int fd, struct found *found)
{
    return identify(host_reopen(proc, fd, O_PATH), found);
}
