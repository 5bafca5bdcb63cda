#include "client/virtiofs/fuse/names.h"

#include "client/fs/core/handle.h"
#include "client/fs/fuse_abi.h"
#include "client/fs/ops/ops.h"
#include "client/virtiofs/fuse/agent.h"
#include "client/virtiofs/fuse/answer.h"
#include "client/virtiofs/fuse/open_file.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NEW_NAME (ON_DIRECTORY | MODIFIES | MAKES_NODE)
#define ENTRY sizeof(struct fuse_entry_out)

static int on_lookup(struct arguments *arguments)
{
    const char *name = arguments->strings[0];

    if (node_name_has_expired(arguments->guest, arguments->inode, name))
        op_lookup_again(&arguments->call, arguments->inode, name);
    else
        op_lookup(&arguments->call, arguments->inode, name);
    return 0;
}

const struct opcode names_lookup = {on_lookup, ON_DIRECTORY, 0, ENTRY, {ENTRY_NAME}};

static int on_forget(struct arguments *arguments)
{
    const struct fuse_forget_in *in = arguments->fixed;

    node_forget(arguments->guest, arguments->node, in->nlookup);
    answer_nothing(arguments->guest, arguments->token);
    return 0;
}

const struct opcode names_forget = {on_forget, ON_NODE | NO_REPLY,
                                    .fixed_size = sizeof(struct fuse_forget_in)};

static int on_batch_forget(struct arguments *arguments)
{
    const struct fuse_batch_forget_in *in = arguments->fixed;
    const struct fuse_forget_one *forgets = arguments->rest.iov_base;

    if (in->count > arguments->rest.iov_len / sizeof *forgets)
        return -EINVAL;
    for (uint32_t i = 0; i < in->count; i++) {
        struct node *node = node_find(arguments->guest, forgets[i].nodeid);
        if (node)
            node_forget(arguments->guest, node, forgets[i].nlookup);
    }
    answer_nothing(arguments->guest, arguments->token);
    return 0;
}

const struct opcode names_batch_forget = {on_batch_forget, NO_REPLY,
                                          .fixed_size = sizeof(struct fuse_batch_forget_in)};

static int on_readlink(struct arguments *arguments)
{
    if (!S_ISLNK(arguments->inode->attributes.mode))
        return -EINVAL;
    op_readlink(&arguments->call, arguments->inode);
    return 0;
}

const struct opcode names_readlink = {on_readlink, .flags = ON_NODE};

static int on_getattr(struct arguments *arguments)
{
    op_getattr(&arguments->call, arguments->inode);
    return 0;
}

const struct opcode names_getattr = {on_getattr, ON_NODE, sizeof(struct fuse_getattr_in),
                                     .reply_size = sizeof(struct fuse_attr_out)};

static int on_statx(struct arguments *arguments)
{
    op_statx(&arguments->call, arguments->inode);
    return 0;
}

const struct opcode names_statx = {on_statx, ON_NODE, sizeof(struct fuse_getattr_in),
                                   .reply_size = sizeof(struct kernel_statx_out)};

static int on_setattr(struct arguments *arguments)
{
    const struct fuse_setattr_in *in = arguments->fixed;
    struct stat status = {.st_mode = in->mode,
                          .st_uid = in->uid,
                          .st_gid = in->gid,
                          .st_size = (off_t)in->size,
                          .st_atim = {(time_t)in->atime, in->atimensec},
                          .st_mtim = {(time_t)in->mtime, in->mtimensec}};
    struct handle *handle = NULL;

    if ((in->valid & FATTR_SIZE && in->size > INT64_MAX) ||
        (in->valid & FATTR_ATIME && in->atimensec >= SECOND) ||
        (in->valid & FATTR_MTIME && in->mtimensec >= SECOND))
        return -EINVAL;
    if (in->valid & FATTR_FH && !inode_is_directory(arguments->inode)) {
        handle = open_file_use(arguments->guest, arguments->token, in->fh, arguments->inode);
        if (!handle)
            return -EBADF;
    }
    struct p9_tsetattr change = fuse_abi_change(&status, in->valid);
    op_setattr(&arguments->call, arguments->inode, handle, &change);
    return 0;
}

const struct opcode names_setattr = {on_setattr, ON_NODE | MODIFIES, sizeof(struct fuse_setattr_in),
                                     .reply_size = sizeof(struct fuse_attr_out)};

/* Linux checks modes itself, and never sends this. */
static int on_access(struct arguments *arguments)
{
    const struct fuse_access_in *in = arguments->fixed;

    if (in->mask & ~(uint32_t)(R_OK | W_OK | X_OK))
        return -EINVAL;
    if (in->mask & W_OK && arguments->guest->settings->read_only)
        return -EROFS;
    op_access(&arguments->call, arguments->inode, (int)in->mask);
    return 0;
}

const struct opcode names_access = {on_access, ON_NODE,
                                    .fixed_size = sizeof(struct fuse_access_in)};

static int on_statfs(struct arguments *arguments)
{
    op_statfs(&arguments->call, arguments->inode);
    return 0;
}

const struct opcode names_statfs = {on_statfs, ON_NODE,
                                    .reply_size = sizeof(struct fuse_statfs_out)};

static int on_mknod(struct arguments *arguments)
{
    const struct fuse_mknod_in *in = arguments->fixed;
    mode_t mode = in->mode & (S_IFMT | ALLPERMS);

    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode))
        return -EINVAL;
    arguments->call.umask = in->umask;
    op_mknod(&arguments->call, arguments->inode, arguments->strings[0], mode, in->rdev);
    return 0;
}

const struct opcode names_mknod = {
    on_mknod, NEW_NAME, sizeof(struct fuse_mknod_in), ENTRY, {ENTRY_NAME}};

static int on_mkdir(struct arguments *arguments)
{
    const struct fuse_mkdir_in *in = arguments->fixed;

    arguments->call.umask = in->umask;
    op_mkdir(&arguments->call, arguments->inode, arguments->strings[0], in->mode & ALLPERMS);
    return 0;
}

const struct opcode names_mkdir = {
    on_mkdir, NEW_NAME, sizeof(struct fuse_mkdir_in), ENTRY, {ENTRY_NAME}};

static int on_symlink(struct arguments *arguments)
{
    op_symlink(&arguments->call, arguments->inode, arguments->strings[0], arguments->strings[1]);
    return 0;
}

const struct opcode names_symlink = {on_symlink, NEW_NAME, 0, ENTRY, {ENTRY_NAME, LINK_TARGET}};

static int on_link(struct arguments *arguments)
{
    const struct fuse_link_in *in = arguments->fixed;
    const struct node *source = node_find(arguments->guest, in->oldnodeid);

    if (!source)
        return -ESTALE;
    if (inode_is_directory(source->inode))
        return -EPERM;
    op_link(&arguments->call, arguments->inode, arguments->strings[0], source->inode);
    return 0;
}

const struct opcode names_link = {
    on_link, ON_DIRECTORY | MODIFIES, sizeof(struct fuse_link_in), ENTRY, {ENTRY_NAME}};

static int on_unlink(struct arguments *arguments)
{
    op_unlink(&arguments->call, arguments->inode, arguments->strings[0]);
    return 0;
}

const struct opcode names_unlink = {on_unlink, ON_DIRECTORY | MODIFIES, 0, 0, {ENTRY_NAME}};

static int on_rmdir(struct arguments *arguments)
{
    op_rmdir(&arguments->call, arguments->inode, arguments->strings[0]);
    return 0;
}

const struct opcode names_rmdir = {on_rmdir, ON_DIRECTORY | MODIFIES, 0, 0, {ENTRY_NAME}};

static int rename_into(struct arguments *arguments, uint64_t directory_id, uint32_t flags)
{
    const struct node *directory = node_find(arguments->guest, directory_id);

    if (!directory)
        return -ESTALE;
    if (!inode_is_directory(directory->inode))
        return -ENOTDIR;
    op_rename(&arguments->call, arguments->inode, arguments->strings[0], directory->inode,
              arguments->strings[1], flags);
    return 0;
}

static int on_rename(struct arguments *arguments)
{
    const struct fuse_rename_in *in = arguments->fixed;

    return rename_into(arguments, in->newdir, 0);
}

const struct opcode names_rename = {
    on_rename, ON_DIRECTORY | MODIFIES, sizeof(struct fuse_rename_in), 0, {ENTRY_NAME, ENTRY_NAME}};

static int on_rename2(struct arguments *arguments)
{
    const struct fuse_rename2_in *in = arguments->fixed;

    return rename_into(arguments, in->newdir, in->flags);
}

const struct opcode names_rename2 = {on_rename2,
                                     ON_DIRECTORY | MODIFIES,
                                     sizeof(struct fuse_rename2_in),
                                     0,
                                     {ENTRY_NAME, ENTRY_NAME}};

/* The file system needs no handle to list a directory. But a guest that is told ENOSYS here keeps
 * its listings, and would miss a new file for as long as it trusts the directory's attributes. */
static int on_opendir(struct arguments *arguments)
{
    bool may_keep = arguments->guest->settings->cache == CACHE_LOOSE;
    struct fuse_open_out reply = {.fh = agent_open_directory(arguments->guest, &arguments->call),
                                  .open_flags = may_keep ? FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR : 0};

    answer_body(arguments->guest, arguments->token, &reply, sizeof reply);
    return 0;
}

const struct opcode names_opendir = {on_opendir, ON_DIRECTORY, sizeof(struct fuse_open_in),
                                     .reply_size = sizeof(struct fuse_open_out)};

static int on_releasedir(struct arguments *arguments)
{
    const struct fuse_release_in *in = arguments->fixed;

    agent_release_directory(arguments->guest, in->fh);
    answer_error(arguments->guest, arguments->token, 0);
    return 0;
}

const struct opcode names_releasedir = {on_releasedir,
                                        .fixed_size = sizeof(struct fuse_release_in)};

static int list(struct arguments *arguments, bool plus)
{
    const struct fuse_read_in *in = arguments->fixed;

    if (in->size > answer_room(arguments->token) || in->offset > INT64_MAX)
        return -EINVAL;
    op_readdir(&arguments->call, arguments->inode, NULL, in->offset, in->size, plus);
    return 0;
}

static int on_readdir(struct arguments *arguments)
{
    return list(arguments, false);
}

const struct opcode names_readdir = {on_readdir, ON_DIRECTORY,
                                     .fixed_size = sizeof(struct fuse_read_in)};

static int on_readdirplus(struct arguments *arguments)
{
    return list(arguments, true);
}

const struct opcode names_readdirplus = {on_readdirplus, ON_DIRECTORY,
                                         .fixed_size = sizeof(struct fuse_read_in)};

static int on_fsyncdir(struct arguments *arguments)
{
    op_fsyncdir(&arguments->call, arguments->inode, NULL);
    return 0;
}

const struct opcode names_fsyncdir = {on_fsyncdir, ON_DIRECTORY,
                                      .fixed_size = sizeof(struct fuse_fsync_in)};

/* The list has no name. */
static int on_getxattr(struct arguments *arguments)
{
    const struct fuse_getxattr_in *in = arguments->fixed;
    size_t needed = in->size ? in->size : sizeof(struct fuse_getxattr_out);
    size_t size = MIN(in->size, XATTR_SIZE_MAX);

    if (needed > answer_room(arguments->token))
        return -EINVAL;
    if (arguments->strings[0])
        op_getxattr(&arguments->call, arguments->inode, arguments->strings[0], size);
    else
        op_listxattr(&arguments->call, arguments->inode, size);
    return 0;
}

const struct opcode names_getxattr = {
    on_getxattr, ON_NODE | NEEDS_XATTRS, sizeof(struct fuse_getxattr_in), 0, {XATTR_NAME}};
const struct opcode names_listxattr = {on_getxattr, ON_NODE | NEEDS_XATTRS,
                                       .fixed_size = sizeof(struct fuse_getxattr_in)};

static int set_xattr(struct arguments *arguments, bool keeps_setgid)
{
    const struct fuse_setxattr_in *in = arguments->fixed;

    if (in->size != arguments->rest.iov_len ||
        in->flags & ~(uint32_t)(XATTR_CREATE | XATTR_REPLACE))
        return -EINVAL;
    if (in->size > XATTR_SIZE_MAX)
        return -E2BIG;
    op_setxattr(&arguments->call, arguments->inode, arguments->strings[0], arguments->rest.iov_base,
                in->size, (int)in->flags, keeps_setgid);
    return 0;
}

static int on_setxattr(struct arguments *arguments)
{
    return set_xattr(arguments, false);
}

const struct opcode names_setxattr = {
    on_setxattr, ON_NODE | MODIFIES | NEEDS_XATTRS, FUSE_COMPAT_SETXATTR_IN_SIZE, 0, {XATTR_NAME}};

/* Only the guest knows its caller's groups. */
static int on_setxattr_ext(struct arguments *arguments)
{
    const struct fuse_setxattr_in *in = arguments->fixed;

    return set_xattr(arguments, !(in->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID));
}

const struct opcode names_setxattr_ext = {on_setxattr_ext,
                                          ON_NODE | MODIFIES | NEEDS_XATTRS,
                                          sizeof(struct fuse_setxattr_in),
                                          0,
                                          {XATTR_NAME}};

static int on_removexattr(struct arguments *arguments)
{
    op_removexattr(&arguments->call, arguments->inode, arguments->strings[0]);
    return 0;
}

const struct opcode names_removexattr = {
    on_removexattr, ON_NODE | MODIFIES | NEEDS_XATTRS, 0, 0, {XATTR_NAME}};
