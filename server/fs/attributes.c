#include "server/fs/attributes.h"

#include "common/hash.h"
#include "common/posix_acl.h"
#include "server/fs/owner_xattr.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <time.h>
/* After the C library's, whose constants it would define again. */
#include <linux/xattr.h>

/* JavaScript keeps st_ino in a double, which is exact only below 2^53. */
#define FOREIGN_BITS 52
#define FOREIGN (UINT64_C(1) << FOREIGN_BITS)

/* Depends only on device and inode number, so that it needs no table and survives a restart. Files
 * on the export's own file system keep their inode numbers. Those of another file system get bit
 * 52, and an offset hashed from the device: they stay distinct from each other, and collide with
 * those of a third only if the two ranges happen to overlap. */
static uint64_t qid_path(const struct attribute_options *options, dev_t device, uint64_t inode)
{
    if (device == options->root_device)
        return inode;
    uint64_t shift = hash_number(hash_number(device) + (inode >> FOREIGN_BITS));
    return FOREIGN | (inode + shift) % FOREIGN;
}

struct p9_qid attributes_qid(const struct attribute_options *options, dev_t device, uint64_t inode,
                             mode_t type)
{
    struct p9_qid qid = {.type = P9_QID_FILE, .path = qid_path(options, device, inode)};

    if (S_ISDIR(type))
        qid.type = P9_QID_DIRECTORY;
    else if (S_ISLNK(type))
        qid.type = P9_QID_SYMLINK;
    return qid;
}

static struct p9_time time_of(struct statx_timestamp time)
{
    return (struct p9_time){(uint64_t)time.tv_sec, time.tv_nsec};
}

/* Whether the next change is sure to move ctime: see P9_GETATTR_SETTLED. `now` must have been read
 * before the file's times. The margin covers a write that has set ctime but is still copying, and
 * file systems that count in whole or double seconds. */
static bool has_settled(struct statx_timestamp changed, struct timespec now)
{
    int64_t ready = changed.tv_sec + (changed.tv_nsec ? 1 : 3);

    return now.tv_sec > ready || (now.tv_sec == ready && now.tv_nsec > changed.tv_nsec);
}

/* Returns -EXDEV if the file is not on `mount`. */
static int fetch(const struct attribute_options *options, int fd, const char *name, int flags,
                 const struct hostfs_mount *mount, struct p9_attributes *attributes)
{
    struct timespec now = {0};
    struct statx status;

    if (options->dialect)
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (statx(fd, name, flags | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, &status) != 0)
        return -errno;
    struct file_id id = hostfs_id_of(&status);
    if (id.mount.id != mount->id)
        return -EXDEV;
    *attributes = (struct p9_attributes){
        .valid = P9_GETATTR_BASIC,
        .qid = attributes_qid(options, id.device, id.inode, status.stx_mode),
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
    if (options->maps) {
        attributes->uid = id_map_to_client(&options->maps->uids, status.stx_uid);
        attributes->gid = id_map_to_client(&options->maps->gids, status.stx_gid);
    }
    /* A client takes a new birth time to mean a new file, which is wrong after an overlayfs
     * copy-up. A symbolic link gets one all the same: clients cache its target for as long as it
     * seems to be the same link, and taking it for a new one does no harm. */
    if (status.stx_mask & STATX_BTIME && (!mount->is_overlay || S_ISLNK(status.stx_mode))) {
        attributes->valid |= P9_GETATTR_BTIME;
        attributes->btime = time_of(status.stx_btime);
    }
    if (options->tags_mounts) {
        attributes->valid |= P9_GETATTR_GEN;
        attributes->gen = mount->tag;
    }
    if (options->dialect && has_settled(status.stx_ctime, now))
        attributes->valid |= P9_GETATTR_SETTLED;
    return 0;
}

static void overlay_mapped(int fd, const char *name, int directory,
                           struct p9_attributes *attributes)
{
    struct owner_xattr owner = {attributes->uid, attributes->gid, attributes->mode,
                                attributes->rdev};

    if (S_ISLNK(owner.mode)) {
        owner.mode = S_IFDIR;
        owner_xattr_read(directory, "", &owner);
    } else {
        owner_xattr_read(fd, name, &owner);
        attributes->mode = owner.mode;
        attributes->rdev = owner.rdev;
        if (S_ISLNK(owner.mode))
            attributes->qid.type = P9_QID_SYMLINK;
    }
    attributes->uid = owner.uid;
    attributes->gid = owner.gid;
}

int attributes_of_file(const struct attribute_options *options, int fd, const struct file_id *id,
                       int directory, struct p9_attributes *attributes)
{
    int error = fetch(options, fd, "", 0, &id->mount, attributes);

    if (!error && options->mapped)
        overlay_mapped(fd, "", directory, attributes);
    return error;
}

int attributes_of_entry(const struct attribute_options *options, int directory,
                        const struct file_id *directory_id, const char *name,
                        struct p9_attributes *attributes)
{
    /* Looking up the name has already made a network file system refresh what it knows. */
    int error =
        fetch(options, directory, name, AT_STATX_DONT_SYNC, &directory_id->mount, attributes);

    if (error)
        *attributes = (struct p9_attributes){0};
    else if (options->mapped)
        overlay_mapped(directory, name, directory, attributes);
    return error;
}

static bool lists_an_acl(const char *names, size_t length)
{
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        if (posix_acl_is_named(name))
            return true;
    }
    return false;
}

void attributes_note_xattrs(const struct attribute_options *options, int directory,
                            const char *name, struct p9_attributes *attributes)
{
    char names[1024];
    ssize_t listed = llistxattr(hostfs_path(directory, name).text, names, sizeof names - 1);

    if (listed < 0)
        return;
    names[listed] = '\0';
    size_t length =
        options->mapped ? owner_xattr_filter_names(names, (size_t)listed) : (size_t)listed;
    if (length == 0)
        attributes->valid |= P9_GETATTR_NO_XATTRS;
    if (length == sizeof XATTR_NAME_SELINUX && strcmp(names, XATTR_NAME_SELINUX) == 0)
        attributes->valid |= P9_GETATTR_ONLY_LABEL;
    if (!S_ISLNK(attributes->mode) && !lists_an_acl(names, length))
        attributes->valid |= P9_GETATTR_NO_ACL;
}

int attributes_lookup(const struct attribute_options *options, int directory,
                      const struct file_id *directory_id, const char *name,
                      struct lookup_result *found)
{
    int error = hostfs_lookup(directory, name, found);

    if (error)
        return error;
    mount_table_describe(options->mounts, directory_id, name, &found->id.mount);
    if (options->mapped && S_ISREG(found->type))
        found->type = owner_xattr_mode(found->fd, "", found->type) & S_IFMT;
    return 0;
}
