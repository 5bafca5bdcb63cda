#include "client/mount/mountpoint.h"

#include "common/log.h"
#include "proto/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* mount.fuse3 may have mounted already, and then names the device's descriptor. */
static bool is_descriptor(const char *mountpoint)
{
    return strncmp(mountpoint, "/dev/fd/", strlen("/dev/fd/")) == 0;
}

static const char *advice_for(int error)
{
    if (error == ENOENT)
        return "; make the directory first";
    return error == ENOTCONN ? "; remove the dead mount with fusermount3 -u" : "";
}

bool mountpoint_find(const char *given, char path[PATH_MAX])
{
    struct stat status;

    if (is_descriptor(given))
        return snprintf(path, PATH_MAX, "%s", given) > 0;
    int error = 0;
    if (!realpath(given, path) || stat(path, &status) != 0)
        error = errno;
    else if (!S_ISDIR(status.st_mode))
        error = ENOTDIR;
    if (error)
        log_line("cannot mount on %s: %s%s", given, strerror(error), advice_for(error));
    return !error;
}

/* libfuse would fail in the same way, but without saying what to do. */
bool mountpoint_check_device(const char *mountpoint)
{
    if (is_descriptor(mountpoint))
        return true;
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        log_line("cannot open /dev/fuse: %s; %s, or use ninepin get and put, which need no mount",
                 strerror(errno),
                 errno == EACCES
                     ? "have root give it the usual mode, 666"
                     : "have root run modprobe fuse or pass the device to this container");
    else
        close(fd);
    return fd >= 0;
}

static bool is_at(struct statx_timestamp ours, struct p9_time theirs)
{
    return p9_time_equals((struct p9_time){(uint64_t)ours.tv_sec, ours.tv_nsec}, theirs);
}

/* Another mount of the same export would show the same number and times, but is not local. */
static bool is_export(const char *path, const struct p9_attributes *root)
{
    struct statx status;
    struct statfs filesystem;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_BTIME, &status) != 0 ||
        status.stx_ino != root->qid.path)
        return false;
    bool has_birth =
        status.stx_mask & STATX_BTIME && root->valid & P9_GETATTR_BTIME && root->btime.seconds != 0;
    /* Two file systems' roots can share a number and a clock tick. The link count and the size
     * change only with ctime. */
    bool same = has_birth ? is_at(status.stx_btime, root->btime)
                          : is_at(status.stx_ctime, root->ctime) &&
                                status.stx_nlink == root->nlink && status.stx_size == root->size;
    return same && statfs(path, &filesystem) == 0 &&
           p9_filesystem_is_local((uint32_t)filesystem.f_type);
}

/* A mount on the export's own directory is fine: the server has a descriptor of what it covers. */
bool mountpoint_check_outside(const char *mountpoint, const struct p9_attributes *root)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", mountpoint);
    for (char *above = path; !is_descriptor(mountpoint) && strcmp(above, "/") != 0;) {
        above = dirname(above);
        if (is_export(above, root)) {
            log_line("cannot mount on %s: it is inside the export, %s; choose a directory outside",
                     mountpoint, above);
            return false;
        }
    }
    return true;
}

static bool set_flags(const char *mountpoint, unsigned long flags, const char *what)
{
    if (mount(NULL, mountpoint, NULL, MS_REMOUNT | flags, NULL) == 0)
        return true;
    const char *advice = errno == EPERM ? "; only root can" : "";
    log_line("cannot %s %s: %s%s", what, mountpoint,
             errno == EINVAL ? "nothing is mounted there" : strerror(errno), advice);
    return false;
}

bool mountpoint_remount(const struct options *options)
{
    return set_flags(options->mountpoint, options->mount_flags, "remount");
}

bool mountpoint_add_flags(const char *mountpoint, const struct options *options)
{
    return !(options->mount_flags & MS_NOSYMFOLLOW) ||
           set_flags(mountpoint, MS_BIND | options->mount_flags, "set nosymfollow on");
}
