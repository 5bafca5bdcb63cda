#include "server/fs/hostfs.h"

#include "common/base.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum id_field {
    ID_DEVICE = 1,
    ID_INODE = 2,
    ID_BIRTH = 3,
    ID_MOUNT = 4,
    ID_MOUNT_TAG = 5,
    ID_IS_OVERLAY = 6,
};

struct hostfs_path hostfs_path(int fd, const char *name)
{
    struct hostfs_path path;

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

size_t hostfs_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return (size_t)limit.rlim_max;
}

int hostfs_open_proc(void)
{
    return open_at(AT_FDCWD, "/proc/self/fd", O_PATH | O_DIRECTORY, 0);
}

int hostfs_reopen(int proc, int fd, int flags)
{
    char number[16];

    snprintf(number, sizeof number, "%d", fd);
    return open_at(proc, number, flags, 0);
}

int hostfs_access_mode(int fd)
{
    return fcntl(fd, F_GETFL) & O_ACCMODE;
}

int hostfs_create(int directory, const char *name, int flags, mode_t mode)
{
    return open_at(directory, name, flags | O_CREAT | O_EXCL | O_NOFOLLOW, mode);
}

int hostfs_create_unnamed(int directory, int flags, mode_t mode)
{
    return open_at(directory, ".", flags | O_TMPFILE, mode);
}

struct file_id hostfs_id_of(const struct statx *status)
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

bool hostfs_same_file(const struct file_id *one, const struct file_id *other)
{
    bool births_reliable =
        one->birth && other->birth && !one->mount.is_overlay && !other->mount.is_overlay;

    return one->mount.id == other->mount.id && one->device == other->device &&
           one->inode == other->inode && (!births_reliable || one->birth == other->birth);
}

void hostfs_save_id(struct state *state, unsigned field, const struct file_id *id)
{
    size_t start = state_begin(state, field);

    state_put(state, ID_DEVICE, id->device);
    state_put(state, ID_INODE, id->inode);
    state_put(state, ID_BIRTH, id->birth);
    state_put(state, ID_MOUNT, id->mount.id);
    state_put(state, ID_MOUNT_TAG, id->mount.tag);
    state_put(state, ID_IS_OVERLAY, id->mount.is_overlay);
    state_end(state, start);
}

struct file_id hostfs_restore_id(const struct record *parent, unsigned field)
{
    struct record saved;

    record_open(&saved, parent, field);
    return (struct file_id){
        .device = record_get(&saved, ID_DEVICE),
        .inode = record_get(&saved, ID_INODE),
        .birth = record_get(&saved, ID_BIRTH),
        .mount = {record_get(&saved, ID_MOUNT), (uint32_t)record_get(&saved, ID_MOUNT_TAG),
                  record_get(&saved, ID_IS_OVERLAY)},
    };
}

int hostfs_identify(int directory, const char *name, struct lookup_result *found)
{
    struct statx status;

    if (statx(directory, name,
              AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
              STATX_TYPE | STATX_INO | STATX_BTIME | STATX_MNT_ID, &status) != 0)
        return -errno;
    *found = (struct lookup_result){-1, status.stx_mode & S_IFMT, hostfs_id_of(&status)};
    return 0;
}

/* Takes the result of an open. */
static int identify(int fd, struct lookup_result *found)
{
    if (fd < 0)
        return fd;
    int error = hostfs_identify(fd, "", found);
    if (error)
        close(fd);
    else
        found->fd = fd;
    return error;
}

int hostfs_lookup_root(const char *path, struct lookup_result *found)
{
    return identify(open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0), found);
}

int hostfs_lookup(int directory, const char *name, struct lookup_result *found)
{
    return identify(open_at(directory, name, O_PATH | O_NOFOLLOW, 0), found);
}

int hostfs_lookup_open(int proc, int fd, struct lookup_result *found)
{
    return identify(hostfs_reopen(proc, fd, O_PATH), found);
}
