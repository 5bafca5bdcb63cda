#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"
#include "proto/convert.h"

#include <errno.h>

struct attribute_request {
    struct request request;
    struct fid *fid;
    struct p9_tsetattr change;
};

static void answer_attributes(struct request *request)
{
    struct stat status = cache_stat(request->mount, request->inode);

    /* The kernel always takes the size in the reply to a setattr. */
    if (request->kernel && request->kind->changes)
        kernel_size_note_exactly(request->inode, request->inode->attributes.size);
    else if (request->kernel)
        kernel_size_note_attributes(request->mount, request->inode, request->arrived);
    reply_attributes(request, &status, cache_timeout(request->inode->expires));
    request_end(request, 0);
}

/* A server that goes by paths has lost a file that was removed or replaced. If that is still open,
 * fstat must work all the same, and gets what was last known. */
static void answer_lost(struct request *request)
{
    struct inode *inode = request->inode;

    if (!mount_has_dialect(request->mount))
        fid_lookup_drop(request->mount, inode);
    if (LIST_EMPTY(&inode->handles) || inode_is_directory(inode) || !TAILQ_EMPTY(&inode->names)) {
        request_end(request, -ESTALE);
        return;
    }
    inode->expires = 0;
    answer_attributes(request);
}

static void finish_getattr(struct request *request, int error)
{
    struct attribute_request *getting = (struct attribute_request *)request;
    const struct p9_attributes *attributes = request_attributes(request, getting->fid);

    if (error && error != -ENOENT) {
        request_end(request, error);
    } else if (error || !inode_is(request->inode, attributes)) {
        answer_lost(request);
    } else {
        cache_learn(request->mount, request->inode, attributes, request->asked);
        answer_attributes(request);
    }
}

static void start_getattr(struct request *request)
{
    struct attribute_request *getting = (struct attribute_request *)request;
    struct inode *inode = request->inode;

    if (!request_follows_writes(request, inode))
        return;
    /* The kernel asks after every read and listing, for the sake of atime. */
    if (inode->expires > clock_now()) {
        answer_attributes(request);
    } else if ((getting->fid = fid_lookup(request, inode))) {
        if (inode_is_directory(inode))
            watch_add_step(request, inode, getting->fid);
        request_step_getattr(request, getting->fid);
        request_send(request, finish_getattr);
    }
}

/* umount and df stat the mount point, and must not hang with the server. */
static bool answer_root_from_memory(struct request *request)
{
    struct stat status = cache_stat(request->mount, request->inode);

    if (request->inode != request->mount->root)
        return false;
    reply_attributes(request, &status, 0);
    return true;
}

void op_getattr(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct attribute_request),
                                             .start = start_getattr,
                                             .answer_from_memory = answer_root_from_memory};
    struct request *request = request_new(kernel, &kind, id);

    (void)file;
    if (request)
        request_start(request);
}

static void finish_setattr(struct request *request, int error)
{
    struct attribute_request *setting = (struct attribute_request *)request;
    const struct p9_attributes *attributes = request_attributes(request, setting->fid);
    struct inode *inode = request->inode;

    if (setting->change.valid & P9_SETATTR_SIZE) {
        inode->data_changed_at = clock_now();
        inode->pages.expires = 0;
        inode->unsynced = true;
        if (!error && setting->change.size == 0)
            late_error_forget(request->mount, inode);
    }
    cache_note_result(request, inode, setting->fid);
    if (error)
        request_end(request, error);
    else if (!inode_is(inode, attributes))
        answer_lost(request);
    else
        answer_attributes(request);
}

/* A late write would undo the new size or time, and a restore that lends the mode a new mode. */
static void start_setattr(struct request *request)
{
    struct attribute_request *setting = (struct attribute_request *)request;

    if (!request_follows_writes(request, request->inode) || !handle_all_are_settled(request))
        return;
    setting->fid = request->handle ? handle_fid(request, request->handle)
                                   : fid_lookup(request, request->inode);
    if (!setting->fid)
        return;
    if (setting->change.valid)
        request_step(request, P9_TSETATTR, setting->fid)->setattr = setting->change;
    request_step_getattr(request, setting->fid);
    request_send(request, finish_setattr);
}

static uint32_t change_bits(const struct options *options, const struct stat *status, int which)
{
    uint32_t valid = 0;

    if (which & FUSE_SET_ATTR_MODE)
        valid |= P9_SETATTR_MODE;
    /* To give a file to the owner that it seems to have already changes nothing. */
    if (which & FUSE_SET_ATTR_UID && status->st_uid != options->uid)
        valid |= P9_SETATTR_UID;
    if (which & FUSE_SET_ATTR_GID && status->st_gid != options->gid)
        valid |= P9_SETATTR_GID;
    if (which & FUSE_SET_ATTR_SIZE)
        valid |= P9_SETATTR_SIZE;
    if (which & FUSE_SET_ATTR_ATIME)
        valid |= P9_SETATTR_ATIME | (which & FUSE_SET_ATTR_ATIME_NOW ? 0 : P9_SETATTR_ATIME_SET);
    if (which & FUSE_SET_ATTR_MTIME)
        valid |= P9_SETATTR_MTIME | (which & FUSE_SET_ATTR_MTIME_NOW ? 0 : P9_SETATTR_MTIME_SET);
    return valid;
}

void op_setattr(fuse_req_t kernel, fuse_ino_t id, struct stat *status, int which,
                struct fuse_file_info *file)
{
    static const struct request_kind kind = {
        .size = sizeof(struct attribute_request), .start = start_setattr, .changes = true};
    struct attribute_request *setting = request_new(kernel, &kind, id);

    if (!setting)
        return;
    if (file && !inode_is_directory(setting->request.inode))
        setting->request.handle = handle_hold(handle_of(file));
    setting->change = (struct p9_tsetattr){
        .valid = change_bits(setting->request.mount->options, status, which),
        .mode = status->st_mode & ALLPERMS,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .size = (uint64_t)status->st_size,
        .atime = p9_time_from_host(status->st_atim),
        .mtime = p9_time_from_host(status->st_mtim),
    };
    request_start(&setting->request);
}
