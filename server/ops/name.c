#include "server/ops/name.h"

#include "server/fs/owner_xattr.h"
#include "server/session/step.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The kernel ignores the umask in a directory with a default ACL, and applies the ACL instead. With
 * --map-owners, ACLs are stored under another name, and the kernel does not apply them. */
mode_t name_new_permissions(const struct request *request)
{
    const struct step *step = &request->step;
    mode_t permissions = request->in.create.mode & ALLPERMS;
    mode_t mask = step->features & P9_FEATURE_UMASK
                      ? request->in.create.mode >> P9_UMASK_SHIFT & ACCESSPERMS
                      : 0;

    if (permissions & mask && !step->attribute_options.mapped &&
        getxattr(hostfs_path(step->main.node->fd, "").text, "system.posix_acl_default", NULL, 0) >
            0)
        return permissions;
    return permissions & ~mask;
}

int name_record_owner(struct request *request, mode_t mode, dev_t device)
{
    const struct step *step = &request->step;
    const struct owner_xattr owner = {step->identity.mapped_uid, step->identity.mapped_gid, mode,
                                      device};
    int directory = step->main.node->fd;

    if (!step->attribute_options.mapped)
        return 0;
    int error = owner_xattr_create(directory, directory, request->name, owner, step->identity.maps);
    if (error)
        unlinkat(directory, request->name, S_ISDIR(mode) ? AT_REMOVEDIR : 0);
    return error;
}

static int make_prepare(struct request *request)
{
    int error = step_take_name(request->name, request->in.create.name);

    identity_choose_group(&request->step.identity, request->in.create.gid);
    return error ? error : NEXT_WORK;
}

static int reply_with_qid(struct request *request, mode_t type)
{
    struct step *step = &request->step;
    struct lookup_result made = {.id.device = step->main.node->id.device};

    /* If somebody has removed it already, it was made all the same. */
    hostfs_identify(step->main.node->fd, request->name, &made);
    request->out.qid =
        attributes_qid(&step->attribute_options, made.id.device, made.id.inode, type);
    return 0;
}

static int mkdir_work(struct request *request)
{
    mode_t mode = S_IFDIR | name_new_permissions(request);

    if (mkdirat(request->step.main.node->fd, request->name,
                request->step.attribute_options.mapped ? owner_xattr_real_permissions(mode)
                                                       : mode & ALLPERMS) != 0)
        return -errno;
    int error = name_record_owner(request, mode, 0);
    return error ? error : reply_with_qid(request, mode);
}

const struct operation op_mkdir = {
    .flags = ON_DIRECTORY | MODIFIES, .prepare = make_prepare, .work = mkdir_work};

static int mknod_work(struct request *request)
{
    const struct p9_tcreate *in = &request->in.create;
    mode_t mode = name_new_permissions(request) | (in->mode & S_IFMT ? in->mode & S_IFMT : S_IFREG);
    dev_t device = makedev(in->major, in->minor);

    if (!S_ISREG(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
        return -EINVAL;
    if (mknodat(request->step.main.node->fd, request->name,
                request->step.attribute_options.mapped
                    ? S_IFREG | owner_xattr_real_permissions(mode)
                    : mode,
                device) != 0)
        return -errno;
    int error = name_record_owner(request, mode, device);
    return error ? error : reply_with_qid(request, mode);
}

const struct operation op_mknod = {
    .flags = ON_DIRECTORY | MODIFIES, .prepare = make_prepare, .work = mknod_work};

static int symlink_work(struct request *request)
{
    const struct p9_string *in = &request->in.create.target;
    char target[PATH_MAX];

    if (in->length >= sizeof target)
        return -ENAMETOOLONG;
    if (memchr(in->data, '\0', in->length))
        return -EINVAL;
    memcpy(target, in->data, in->length);
    target[in->length] = '\0';
    if (symlinkat(target, request->step.main.node->fd, request->name) != 0)
        return -errno;
    return reply_with_qid(request, S_IFLNK);
}

const struct operation op_symlink = {
    .flags = ON_DIRECTORY | MODIFIES, .prepare = make_prepare, .work = symlink_work};

static int link_prepare(struct request *request)
{
    int error = step_take_name(request->name, request->in.link.name);

    if (!error)
        error = step_take_other_fid(request, request->in.link.source);
    return error ? error : NEXT_WORK;
}

static int link_work(struct request *request)
{
    const struct step *step = &request->step;

    /* What is followed is /proc's link to the file, even if that is a symbolic link itself. */
    return linkat(AT_FDCWD, hostfs_path(step->other.node->fd, "").text, step->main.node->fd,
                  request->name, AT_SYMLINK_FOLLOW) == 0
               ? 0
               : -errno;
}

const struct operation op_link = {
    .flags = ON_DIRECTORY | MODIFIES, .prepare = link_prepare, .work = link_work};

static int unlinkat_prepare(struct request *request)
{
    int error = step_take_name(request->name, request->in.unlink.name);

    if (request->in.unlink.flags & ~(uint32_t)P9_UNLINK_DIRECTORY)
        return -EINVAL;
    return error ? error : NEXT_WORK;
}

static int unlink_name(const struct request *request, bool is_directory)
{
    int flags = is_directory ? AT_REMOVEDIR : 0;

    return unlinkat(request->step.main.node->fd, request->name, flags) == 0 ? 0 : -errno;
}

static int unlinkat_work(struct request *request)
{
    return unlink_name(request, request->in.unlink.flags != 0);
}

const struct operation op_unlinkat = {
    .flags = ON_DIRECTORY | MODIFIES, .prepare = unlinkat_prepare, .work = unlinkat_work};

/* Turns a request about the fid's own file into one about its entry in its parent. step.found is
 * the file that the entry must still be. */
static int use_parent_entry(struct request *request)
{
    struct step *step = &request->step;
    const struct node *node = step->fid->node;

    if (node == step->fid->attachment->root || !node->parent)
        return -EBUSY;
    step->found = (struct lookup_result){-1, node->type, node->id};
    snprintf(request->name, sizeof request->name, "%s", node->key->name);
    step_set_node(&step->main, node->parent);
    return NEXT_WORK;
}

/* The name may have gone to another file since the fid was walked. */
static int check_entry(const struct request *request)
{
    struct lookup_result now;
    int error = hostfs_identify(request->step.main.node->fd, request->name, &now);

    if (error)
        return error;
    return hostfs_same_file(&now.id, &request->step.found.id) ? 0 : -ESTALE;
}

static int remove_work(struct request *request)
{
    int error = check_entry(request);

    return error ? error : unlink_name(request, S_ISDIR(request->step.found.type));
}

const struct operation op_remove = {
    .flags = CLUNKS | MODIFIES, .prepare = use_parent_entry, .work = remove_work};

static int take_destination(struct request *request)
{
    struct p9_trename *in = &request->in.rename;
    int error = step_take_name(request->other_name, in->new_name);

    if (request->in.type != P9_TRENAMEAT2)
        in->flags = 0;
    if (in->flags & ~(uint32_t)P9_RENAME_FLAGS)
        return -EINVAL;
    return error ? error : step_take_other_fid(request, in->new_directory);
}

static int rename_prepare(struct request *request)
{
    int error = take_destination(request);

    return error ? error : use_parent_entry(request);
}

static int renameat_prepare(struct request *request)
{
    int error = step_take_name(request->name, request->in.rename.old_name);

    if (!error)
        error = take_destination(request);
    return error ? error : NEXT_WORK;
}

_Static_assert(RENAME_NOREPLACE == P9_RENAME_NOREPLACE && RENAME_EXCHANGE == P9_RENAME_EXCHANGE &&
                   RENAME_WHITEOUT == P9_RENAME_WHITEOUT,
               "the wire has the values of Linux");

/* A whiteout is a real device node even with --map-owners, and so has no recorded owner. Linux lets
 * any user make one, and only the kernel can make it in one step with the rename. */
static int rename_work(struct request *request)
{
    const struct step *step = &request->step;
    int error = request->in.type == P9_TRENAME ? check_entry(request) : 0;

    if (error)
        return error;
    if (renameat2(step->main.node->fd, request->name, step->other.node->fd, request->other_name,
                  request->in.rename.flags) != 0)
        return -errno;
    return 0;
}

static int rename_finish(struct request *request, int error)
{
    if (!error)
        node_rename(request->step.main.node, request->name, request->step.other.node,
                    request->other_name, request->in.rename.flags & P9_RENAME_EXCHANGE);
    return error;
}

const struct operation op_rename = {
    .flags = MODIFIES, .prepare = rename_prepare, .work = rename_work, .finish = rename_finish};

const struct operation op_renameat = {.flags = ON_DIRECTORY | MODIFIES,
                                      .prepare = renameat_prepare,
                                      .work = rename_work,
                                      .finish = rename_finish};
