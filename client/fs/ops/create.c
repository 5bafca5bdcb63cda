/* The requests that make a name. If a connection ends before the answer, the name is looked at: it
 * is made again only if it is absent, and taken for ours only if it is just what was asked for. */
#include "client/fs/cache/cache.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <linux/xattr.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

struct making {
    struct request request; /* its inode is the directory, its source what is linked to */
    uint8_t type;           /* of the message that does it */
    mode_t mode, umask;
    dev_t device;
    char *target;
    struct fuse_file_info file;
    struct fid *directory_fid, *fid;
    bool name_is_taken; /* since the kernel looked, and that file is to be opened instead */
    char name[P9_NAME_MAX + 1];
};

/* If the chain could not open the file, the handle does so at its first use: see restore.h. */
static void answer_create(struct making *making)
{
    struct request *request = &making->request;
    const struct p9_message *created = request_reply(request, P9_TLCREATE);
    const struct p9_message *opened = created ? created : request_reply(request, P9_TLOPEN);
    struct mount *mount = request->mount;
    const struct p9_attributes *attributes = request_attributes(request, making->fid);
    struct fuse_entry_param entry;
    int error = S_ISREG(attributes->mode) ? cache_enter(mount, request->inode, making->name,
                                                        attributes, request->asked, &entry)
                                          : -ESTALE;

    if (!error) {
        struct inode *inode = inode_of(mount, entry.ino);
        struct handle *handle = handle_new(request->mount, &request->caller, inode,
                                           opened ? making->fid : NULL, &making->file);
        if (handle) {
            handle->iounit = opened ? opened->opened.iounit : 0;
            handle->traits = handle_traits_of(request, inode);
            inode->lacks_capability = attributes->size == 0 && handle_is_writable(handle);
        }
        if (!handle || reply_create(request, &entry, &making->file) != 0) {
            handle_release(mount, handle);
            inode_forget(mount, inode, 1);
            error = -ENOMEM;
        }
    }
    request_end(request, error);
}

static void answer(struct making *making)
{
    if (making->type == P9_TLCREATE)
        answer_create(making);
    else
        cache_answer_entry(&making->request, making->name, making->fid);
}

/* Whether it is an open(2) that would as gladly take a file that is there. */
static bool takes_existing(const struct making *making)
{
    return making->type == P9_TLCREATE && !(making->file.flags & O_EXCL);
}

static void finish_make(struct request *request, int error)
{
    struct making *making = (struct making *)request;

    cache_note_entries(request, request->inode, making->directory_fid);
    if (request->source)
        cache_note_change(request->mount, request->source);
    if (request_attributes(request, making->fid)) {
        answer(making);
        return;
    }
    if (error == -EEXIST && takes_existing(making)) {
        making->name_is_taken = true;
        request_start(request);
        return;
    }
    bool appeared = error == -EEXIST || error == -ELOOP || error == -EISDIR;
    struct dentry *name = dentry_find(request->mount, request->inode, making->name);
    if (appeared && name && !name->inode)
        cache_drop_name(request->mount, name);
    /* ESTALE has the kernel look again, and open what it finds. */
    request_end(request, appeared && takes_existing(making) ? -ESTALE : error);
}

/* The kernel's check of a file without an ACL, with fs.protected_regular set. */
static bool may_open(struct making *making, const struct p9_attributes *found)
{
    struct request *request = &making->request;
    const struct options *options = request->mount->options;
    uint32_t uid = options->uid == OPTIONS_NO_ID ? found->uid : options->uid;
    uint32_t gid = options->gid == OPTIONS_NO_ID ? found->gid : options->gid;
    int access = making->file.flags & O_ACCMODE;
    mode_t needed = (access != O_WRONLY ? S_IROTH : 0) |
                    (access != O_RDONLY || making->file.flags & O_TRUNC ? S_IWOTH : 0);

    if (request->caller.uid != uid && request->inode->attributes.mode & S_ISVTX)
        return false;
    if (request->caller.uid == 0)
        return true;
    if (request->caller.uid == uid)
        needed <<= 6;
    else if (request_caller_is_in(request, gid))
        needed <<= 3;
    return (found->mode & needed) == needed;
}

static void finish_opening_existing(struct request *request, int error)
{
    struct making *making = (struct making *)request;

    if (request_attributes(request, making->fid))
        answer_create(making);
    else
        request_end(request, error);
}

static void finish_checking_existing(struct request *request, int error)
{
    struct making *making = (struct making *)request;
    const struct p9_attributes *found = request_attributes(request, making->fid);
    int flags = making->file.flags;

    making->name_is_taken = false;
    if (!found && error == -ENOENT) {
        request_start(request);
        return;
    }
    if (!found) {
        request_end(request, error);
        return;
    }
    bool acl_may_apply = error != -ENODATA && error != -EOPNOTSUPP && request->caller.uid != 0;
    if (!S_ISREG(found->mode) || acl_may_apply || !may_open(making, found)) {
        request_end(request, -ESTALE); /* for the kernel to decide */
        return;
    }
    chain_reset(&request->chain);
    request_step(request, P9_TLOPEN, making->fid)->open_flags =
        handle_wire_flags(request->mount, flags) | (flags & O_TRUNC ? P9_OPEN_TRUNCATE : 0);
    request_step_getattr(request, making->fid);
    handle_step_statfs(request, making->fid, flags);
    request_send(request, finish_opening_existing);
}

/* Leaving this to the kernel takes an ESTALE, and it retries only once, while the host may make and
 * remove the name any number of times. */
static void open_existing(struct making *making)
{
    struct request *request = &making->request;

    making->fid = fid_lookup_name(request, request->inode, making->name);
    const struct fid *acl = making->fid ? request_new_fid(request) : NULL;
    if (!acl)
        return;
    request_step(request, P9_TXATTRWALK, making->fid)->xattr = (struct p9_txattr){
        .newfid = acl->number, .name = p9_string_of(XATTR_NAME_POSIX_ACL_ACCESS)};
    request_send(request, finish_checking_existing);
}

static bool is_as_asked(const struct making *making, const struct p9_attributes *found)
{
    const struct request *request = &making->request;
    const struct p9_message *link = request_reply(request, P9_TREADLINK);
    /* A directory inherits setgid, and a default ACL may take permissions away. */
    bool like = ((found->mode ^ making->mode) & S_IFMT) == 0 &&
                (found->mode & ~making->mode & ACCESSPERMS) == 0;

    switch (making->type) {
    case P9_TLINK:
        return inode_is(request->source, found);
    case P9_TSYMLINK:
        return link && p9_string_is(link->target, making->target);
    case P9_TMKDIR:
        return like && found->nlink <= 2;
    default:
        /* The handle will not be checked against the file's mode, so the file must be the caller's.
         */
        if (request->mount->options->shared && takes_existing(making) &&
            found->uid != request->caller.uid)
            return false;
        return like && found->nlink == 1 && found->size == 0 &&
               (!(S_ISCHR(found->mode) || S_ISBLK(found->mode)) || found->rdev == making->device);
    }
}

static void finish_look(struct request *request, int error)
{
    struct making *making = (struct making *)request;
    const struct p9_attributes *found = request_attributes(request, making->fid);

    cache_note_entries(request, request->inode, making->fid);
    bool is_ours = found && is_as_asked(making, found);
    if (error == -ENOENT || (found && !is_ours && takes_existing(making))) {
        request->in_doubt = false;
        request_start(request);
    } else if (!is_ours) {
        request_end(request, -EIO);
    } else if (error && error != -EACCES) {
        request_end(request, -ESTALE);
    } else {
        answer(making);
    }
}

static void look(struct making *making)
{
    struct request *request = &making->request;

    if (!(making->fid = fid_lookup_name(request, request->inode, making->name)))
        return;
    if (making->type == P9_TSYMLINK)
        request_step(request, P9_TREADLINK, making->fid);
    if (making->type == P9_TLCREATE)
        request_step(request, P9_TLOPEN, making->fid)->open_flags =
            handle_wire_flags(request->mount, making->file.flags);
    request_send(request, finish_look);
}

/* The kernel has checked only the directory, so with several users no existing file is opened. */
static uint32_t create_flags(const struct making *making)
{
    const struct mount *mount = making->request.mount;
    int flags = making->file.flags;

    return handle_wire_flags(mount, flags) | P9_OPEN_CREATE |
           (flags & O_EXCL || mount->options->shared ? P9_OPEN_EXCLUSIVE : 0) |
           (flags & O_TRUNC ? P9_OPEN_TRUNCATE : 0);
}

/* A default ACL beats the umask, and only the server knows at no cost whether there is one. */
static uint32_t wire_mode(const struct making *making)
{
    const struct mount *mount = making->request.mount;
    uint32_t mode = making->type == P9_TMKNOD ? making->mode : making->mode & ALLPERMS;

    if (mount_has_feature(mount, P9_FEATURE_UMASK) && mount->options->acls)
        return mode | making->umask << P9_UMASK_SHIFT;
    return mode & ~making->umask;
}

static struct p9_tcreate describe(const struct making *making)
{
    const struct request *request = &making->request;
    const struct p9_attributes *directory = &request->inode->attributes;
    bool by_us = !mount_has_dialect(request->mount) && directory->mode & S_ISGID;

    return (struct p9_tcreate){
        .name = p9_string_of(making->name),
        .target = p9_string_of(making->target ? making->target : ""),
        .flags = create_flags(making),
        .mode = wire_mode(making),
        .major = major(making->device),
        .minor = minor(making->device),
        .gid = by_us ? directory->gid : request->caller.gid,
    };
}

static bool add_steps(struct making *making, const struct fid *source)
{
    struct request *request = &making->request;
    struct fid *directory = making->directory_fid;

    watch_add_step(request, request->inode, directory);
    if (making->type == P9_TLCREATE) {
        if (!(making->fid = request_step_walk(request, directory, NULL)))
            return false;
        request_step(request, P9_TLCREATE, making->fid)->create = describe(making);
        return true;
    }
    struct p9_message *step = request_step(request, making->type, directory);
    if (source)
        step->link = (struct p9_tlink){source->number, p9_string_of(making->name)};
    else
        step->create = describe(making);
    making->fid = request_step_walk(request, directory, making->name);
    return making->fid;
}

static void start_make(struct request *request)
{
    struct making *making = (struct making *)request;
    const struct fid *source = NULL;

    if (request->in_doubt) {
        look(making);
        return;
    }
    if (making->name_is_taken) {
        open_existing(making);
        return;
    }
    /* A directory's writes are its abandoned changes. */
    if (!request_follows_writes(request, request->inode))
        return;
    if (request->source && (!request_follows_writes(request, request->source) ||
                            !(source = fid_lookup(request, request->source))))
        return;
    if (!(making->directory_fid = fid_lookup(request, request->inode)) ||
        !add_steps(making, source))
        return;
    request_step_getattr(request, making->fid);
    cache_step_refresh(request, making->directory_fid);
    if (making->type == P9_TLCREATE)
        handle_step_statfs(request, making->fid, making->file.flags);
    request_send(request, finish_make);
}

static void end_make(struct request *request, int error)
{
    struct making *making = (struct making *)request;

    (void)error;
    if (request->abandoned)
        cache_expire_text(request->mount, request->inode, making->name);
    free(making->target);
}

static struct making *new_making(fuse_req_t kernel, fuse_ino_t parent, const char *name,
                                 uint8_t type, mode_t mode)
{
    static const struct request_kind kind = {.size = sizeof(struct making),
                                             .start = start_make,
                                             .ended = end_make,
                                             .changes = true,
                                             .only_once = true};
    struct making *making = request_new(kernel, &kind, parent);

    if (!making || !request_keep_name(&making->request, making->name, name))
        return NULL;
    making->type = type;
    making->mode = mode;
    making->umask = fuse_req_ctx(kernel)->umask & ACCESSPERMS;
    return making;
}

void op_create(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode,
               struct fuse_file_info *file)
{
    struct making *making = new_making(kernel, parent, name, P9_TLCREATE, mode | S_IFREG);

    if (making) {
        making->file = *file;
        retry_take(&making->request);
        making->request.is_first_open = true;
        request_start(&making->request);
    }
}

void op_mknod(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    struct making *making = new_making(kernel, parent, name, P9_TMKNOD, mode);

    if (making) {
        making->device = device;
        request_start(&making->request);
    }
}

void op_mkdir(fuse_req_t kernel, fuse_ino_t parent, const char *name, mode_t mode)
{
    struct making *making = new_making(kernel, parent, name, P9_TMKDIR, mode | S_IFDIR);

    if (making)
        request_start(&making->request);
}

void op_symlink(fuse_req_t kernel, const char *target, fuse_ino_t parent, const char *name)
{
    struct making *making = new_making(kernel, parent, name, P9_TSYMLINK, S_IFLNK);

    if (making && !(making->target = strdup(target)))
        request_end(&making->request, -ENOMEM);
    else if (making)
        request_start(&making->request);
}

void op_link(fuse_req_t kernel, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    struct making *making = new_making(kernel, parent, name, P9_TLINK, 0);

    if (making) {
        making->request.source = inode_hold(inode_of(making->request.mount, id));
        request_start(&making->request);
    }
}
