#include "client/mount/dispatch.h"

#include "client/fs/events/replay.h"
#include "client/fs/fuse_abi.h"
#include "client/fs/lifecycle.h"
#include "client/fs/ops/ops.h"
#include "client/mount/compat.h"
#include "client/notify/command.h"

#include <errno.h>

enum {
    BACKGROUND_REQUESTS = 128,
};

/* A pointer to the request's struct call, which lasts until the end of the block. */
#define CALL(kernel) fill_call(&(struct call){0}, kernel)

static const struct call *fill_call(struct call *call, fuse_req_t kernel)
{
    const struct channel *channel = fuse_req_userdata(kernel);
    const struct fuse_ctx *caller = fuse_req_ctx(kernel);

    *call = (struct call){channel->fs, kernel,      caller->uid,
                          caller->gid, caller->pid, .umask = caller->umask};
    return call;
}

static struct inode *inode_of(fuse_req_t kernel, fuse_ino_t id)
{
    return channel_inode(fuse_req_userdata(kernel), id);
}

static struct handle *handle_of(const struct fuse_file_info *file)
{
    return file ? (struct handle *)(uintptr_t)file->fh : NULL;
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    struct channel *channel = context;
    struct fs *fs = channel->fs;

    connection->max_write = DISPATCH_LARGEST_WRITE;
    connection->max_background = BACKGROUND_REQUESTS;
    /* An open learns which file it got only afterwards, so it must not truncate. */
    compat_want(connection, FUSE_CAP_ATOMIC_O_TRUNC, false);
    compat_want(connection, FUSE_CAP_DONT_MASK, true);
    compat_want(connection, FUSE_CAP_READDIRPLUS_AUTO, false);
    compat_want(connection, FUSE_CAP_READDIRPLUS, fs_has_dialect(fs) && fs_caches(fs));
    compat_want(connection, FUSE_CAP_CACHE_SYMLINKS, fs_keeps_link_targets(fs));
    compat_want(connection, FUSE_CAP_POSIX_ACL, fs->settings->shared && fs->settings->acls);
    fs_set_kernel_features(fs, compat_want_newer(channel, connection));
}

static void on_forget(fuse_req_t kernel, fuse_ino_t id, uint64_t lookups)
{
    const struct channel *channel = fuse_req_userdata(kernel);

    op_forget(channel->fs, channel_inode(channel, id), lookups);
    fuse_reply_none(kernel);
}

static void on_lookup(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    op_lookup(CALL(kernel), inode_of(kernel, parent), name);
}

static void on_readlink(fuse_req_t kernel, fuse_ino_t id)
{
    op_readlink(CALL(kernel), inode_of(kernel, id));
}

static void on_getattr(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    const struct channel *channel = fuse_req_userdata(kernel);

    (void)file;
    if (channel->is_statx)
        op_statx(CALL(kernel), inode_of(kernel, id));
    else
        op_getattr(CALL(kernel), inode_of(kernel, id));
}

static void on_setattr(fuse_req_t kernel, fuse_ino_t id, struct stat *status, int which,
                       struct fuse_file_info *file)
{
    /* libfuse's FUSE_SET_ATTR_ bits are the kernel's own. */
    struct p9_tsetattr change = fuse_abi_change(status, (uint32_t)which);

    op_setattr(CALL(kernel), inode_of(kernel, id), handle_of(file), &change);
}

static void on_access(fuse_req_t kernel, fuse_ino_t id, int mask)
{
    op_access(CALL(kernel), inode_of(kernel, id), mask);
}

static void on_statfs(fuse_req_t kernel, fuse_ino_t id)
{
    op_statfs(CALL(kernel), inode_of(kernel, id));
}

static void on_create(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    op_create(CALL(kernel), inode_of(kernel, parent), name, mode, file->flags);
}

#if LIBFUSE_HAS_TMPFILE
static void on_tmpfile(fuse_req_t kernel, fuse_ino_t parent, mode_t mode,
                       struct fuse_file_info *file)
{
    op_tmpfile(CALL(kernel), inode_of(kernel, parent), mode, file->flags);
}
#endif

static void on_mknod(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device)
{
    op_mknod(CALL(kernel), inode_of(kernel, parent), name, mode, device);
}

static void on_mkdir(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode)
{
    op_mkdir(CALL(kernel), inode_of(kernel, parent), name, mode);
}

static void on_symlink(fuse_req_t kernel, const char *target, fuse_ino_t parent, const char *name)
{
    op_symlink(CALL(kernel), inode_of(kernel, parent), name, target);
}

static void on_link(fuse_req_t kernel, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    op_link(CALL(kernel), inode_of(kernel, parent), name, inode_of(kernel, id));
}

static void on_unlink(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    op_unlink(CALL(kernel), inode_of(kernel, parent), name);
}

static void on_rmdir(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    op_rmdir(CALL(kernel), inode_of(kernel, parent), name);
}

static void on_rename(fuse_req_t kernel, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    op_rename(CALL(kernel), inode_of(kernel, parent), name, inode_of(kernel, new_parent), new_name,
              flags);
}

static void on_open(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    op_open(CALL(kernel), inode_of(kernel, id), file->flags);
}

static void on_flush(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    op_flush(CALL(kernel), handle_of(file), file->lock_owner);
}

static void on_release(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    op_release(CALL(kernel), handle_of(file));
}

static void on_read(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    (void)id;
    op_read(CALL(kernel), handle_of(file), (uint64_t)offset, size, file->flags);
}

static void on_write(fuse_req_t kernel, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    struct write_arguments write = {(uint64_t)offset, data, size, file->flags, file->writepage};

    (void)id;
    op_write(CALL(kernel), handle_of(file), &write);
}

static void on_fsync(fuse_req_t kernel, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)id;
    op_fsync(CALL(kernel), handle_of(file), data_only);
}

static void on_opendir(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    op_opendir(CALL(kernel), inode_of(kernel, id), file->flags);
}

static void on_readdir(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    op_readdir(CALL(kernel), inode_of(kernel, id), handle_of(file), (uint64_t)offset, size, false);
}

static void on_readdirplus(fuse_req_t kernel, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    op_readdir(CALL(kernel), inode_of(kernel, id), handle_of(file), (uint64_t)offset, size, true);
}

static void on_fsyncdir(fuse_req_t kernel, fuse_ino_t id, int data_only,
                        struct fuse_file_info *file)
{
    (void)data_only;
    op_fsyncdir(CALL(kernel), inode_of(kernel, id), handle_of(file));
}

static void on_getxattr(fuse_req_t kernel, fuse_ino_t id, const char *name, size_t size)
{
    op_getxattr(CALL(kernel), inode_of(kernel, id), name, size);
}

static void on_listxattr(fuse_req_t kernel, fuse_ino_t id, size_t size)
{
    op_listxattr(CALL(kernel), inode_of(kernel, id), size);
}

static void on_setxattr(fuse_req_t kernel, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    op_setxattr(CALL(kernel), inode_of(kernel, id), name, value, size, flags, false);
}

static void on_removexattr(fuse_req_t kernel, fuse_ino_t id, const char *name)
{
    op_removexattr(CALL(kernel), inode_of(kernel, id), name);
}

static void on_getlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file,
                     struct flock *range)
{
    (void)id;
    op_getlk(CALL(kernel), handle_of(file), file->lock_owner, range);
}

static void on_setlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file,
                     struct flock *range, int may_wait)
{
    (void)id;
    op_setlk(CALL(kernel), handle_of(file), file->lock_owner, range, may_wait);
}

static void on_flock(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file, int operation)
{
    (void)id;
    op_flock(CALL(kernel), handle_of(file), file->lock_owner, operation);
}

static void on_fallocate(fuse_req_t kernel, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    (void)id;
    op_fallocate(CALL(kernel), handle_of(file), mode, (uint64_t)offset, (uint64_t)length);
}

static void on_lseek(fuse_req_t kernel, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *file)
{
    (void)id;
    op_lseek(CALL(kernel), handle_of(file), (uint64_t)offset, whence);
}

static void on_copy_file_range(fuse_req_t kernel, fuse_ino_t from, off_t from_offset,
                               struct fuse_file_info *from_file, fuse_ino_t to, off_t to_offset,
                               struct fuse_file_info *to_file, size_t length, int flags)
{
    (void)from, (void)to, (void)flags;
    op_copy_file_range(CALL(kernel), handle_of(from_file), (uint64_t)from_offset,
                       handle_of(to_file), (uint64_t)to_offset, length);
}

static void on_ioctl(fuse_req_t kernel, fuse_ino_t id, unsigned command, void *address,
                     struct fuse_file_info *file, unsigned flags, const void *argument, size_t size,
                     size_t room)
{
    (void)id, (void)address, (void)file, (void)flags, (void)room;
    if (command == REPLAY_NEXT)
        replay_next(CALL(kernel), argument, size);
    else
        fuse_reply_err(kernel, ENOTTY);
}

const struct fuse_lowlevel_ops dispatch_operations = {
    .init = on_init,
    .forget = on_forget,
    .lookup = on_lookup,
    .readlink = on_readlink,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .access = on_access,
    .statfs = on_statfs,
    .create = on_create,
#if LIBFUSE_HAS_TMPFILE
    .tmpfile = on_tmpfile,
#endif
    .mknod = on_mknod,
    .mkdir = on_mkdir,
    .symlink = on_symlink,
    .link = on_link,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .rename = on_rename,
    .open = on_open,
    .flush = on_flush,
    .release = on_release,
    .read = on_read,
    .write = on_write,
    .fsync = on_fsync,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .fsyncdir = on_fsyncdir,
    .releasedir = on_release,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
    .getlk = on_getlk,
    .setlk = on_setlk,
    .flock = on_flock,
    .fallocate = on_fallocate,
    .lseek = on_lseek,
    .ioctl = on_ioctl,
    .copy_file_range = on_copy_file_range,
};
