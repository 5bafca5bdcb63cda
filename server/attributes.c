#include "server/attributes.h"

#include "server/mapped.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <time.h>
/* After the C library's, whose constants it would define again. */
#include <linux/xattr.h>

#define FOREIGN (UINT64_C(1) << 63)

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 33) * UINT64_C(0xff51afd7ed558ccd);
    value = (value ^ value >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return value ^ value >> 33;
}

/* A function of the file alone, so that it needs no table and survives a restart. The export's own
 * file system keeps its inode numbers. Another's are packed with its device number where both fit,
 * as they nearly always do, and hashed where not. */
static uint64_t qid_path(const struct view *view, dev_t device, uint64_t inode)
{
    if (device == view->root_device)
        return inode;
    uint64_t high = major(device);
    uint64_t low = minor(device);
    if (high < 1 << 9 && low < 1 << 14 && inode < UINT64_C(1) << 40)
        return FOREIGN | high << 54 | low << 40 | inode;
    return FOREIGN | mix(mix(device) ^ inode);
}

struct p9_qid attributes_qid(const struct view *view, dev_t device, uint64_t inode, mode_t type)
{
    return (struct p9_qid){
        .type = S_ISDIR(type)   ? P9_QID_DIRECTORY
                : S_ISLNK(type) ? P9_QID_SYMLINK
                                : P9_QID_FILE,
        .path = qid_path(view, device, inode),
    };
}

static struct p9_time time_of(struct statx_timestamp time)
{
    return (struct p9_time){(uint64_t)time.tv_sec, time.tv_nsec};
}

/* `now` must have been read before the file's times. The margin covers a write that has set ctime
 * but is still copying, and file systems that count in whole or double seconds. */
static bool has_settled(struct statx_timestamp changed, struct timespec now)
{
    int64_t ready = changed.tv_sec + (changed.tv_nsec ? 1 : 3);

    return now.tv_sec > ready || (now.tv_sec == ready && now.tv_nsec > changed.tv_nsec);
}

static int fetch(const struct view *view, int fd, const char *name, int flags,
                 struct p9_attributes *attributes, dev_t *device)
{
    struct timespec now = {0};
    struct statx status;

    if (view->dialect)
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (statx(fd, name, flags | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        return -errno;
    *device = host_id_of(&status).device;
    *attributes = (struct p9_attributes){
        .valid = P9_GETATTR_BASIC,
        .qid = attributes_qid(view, *device, status.stx_ino, status.stx_mode),
        .mode = status.stx_mode,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .nlink = status.stx_nlink,
        .rdev = makedev(status.stx_rdev_major, status.stx_rdev_minor),
        .size = status.stx_size,
        .blksize = status.stx_blksize,
        .blocks = status.stx_blocks,
        .atime = time_of(status.stx_atime),
        .mtime = time_of(status.stx_mtime),
        .ctime = time_of(status.stx_ctime),
    };
    if (status.stx_mask & STATX_BTIME) {
        attributes->valid |= P9_GETATTR_BTIME;
        attributes->btime = time_of(status.stx_btime);
    }
    if (view->dialect && has_settled(status.stx_ctime, now))
        attributes->valid |= P9_GETATTR_SETTLED;
    return 0;
}

static void overlay_mapped(int fd, const char *name, int directory,
                           struct p9_attributes *attributes)
{
    struct mapped_owner owner = {attributes->uid, attributes->gid, attributes->mode,
                                 attributes->rdev};

    if (S_ISLNK(owner.mode)) {
        owner.mode = S_IFDIR;
        mapped_read(directory, "", &owner);
    } else {
        mapped_read(fd, name, &owner);
        attributes->mode = owner.mode;
        attributes->rdev = owner.rdev;
        if (S_ISLNK(owner.mode))
            attributes->qid.type = P9_QID_SYMLINK;
    }
    attributes->uid = owner.uid;
    attributes->gid = owner.gid;
}

int attributes_of_file(const struct view *view, int fd, int directory,
                       struct p9_attributes *attributes)
{
    dev_t device;
    int error = fetch(view, fd, "", 0, attributes, &device);

    if (!error && view->mapped)
        overlay_mapped(fd, "", directory, attributes);
    return error;
}

int attributes_of_entry(const struct view *view, int directory, dev_t device, const char *name,
                        struct p9_attributes *attributes)
{
    dev_t actual = device;
    /* Looking up the name has already made a network file system refresh what it knows. */
    int error = fetch(view, directory, name, AT_STATX_DONT_SYNC, attributes, &actual);

    if (!error && actual != device)
        error = -EXDEV;
    if (error)
        *attributes = (struct p9_attributes){0};
    else if (view->mapped)
        overlay_mapped(directory, name, directory, attributes);
    return error;
}

static bool lacks_xattr(const struct view *view, const char *path, const char *name)
{
    const char *host_name = view->mapped ? mapped_xattr_name(name) : name;

    return lgetxattr(path, host_name, NULL, 0) < 0 && errno == ENODATA;
}

void attributes_note_acl(const struct view *view, int directory, const char *name,
                         struct p9_attributes *attributes)
{
    struct host_path path = host_path(directory, name);

    if (!S_ISLNK(attributes->mode) && lacks_xattr(view, path.text, XATTR_NAME_POSIX_ACL_ACCESS) &&
        (!S_ISDIR(attributes->mode) || lacks_xattr(view, path.text, XATTR_NAME_POSIX_ACL_DEFAULT)))
        attributes->valid |= P9_GETATTR_NO_ACL;
}

int attributes_find(const struct view *view, int directory, const char *name, struct found *found)
{
    int error = host_find(directory, name, found);

    if (!error && view->mapped && S_ISREG(found->type))
        found->type = mapped_mode(found->fd, "", found->type) & S_IFMT;
    return error;
}
