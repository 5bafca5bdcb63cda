/* GETATTR, STATX and SETATTR. */
#include "client/fs/core/path_fid.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/directory_watch.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/recovery.h"

#include <errno.h>

struct attribute_request {
    struct request request;
    enum answer_kind answer_kind;
    struct fid *fid;
    struct p9_tsetattr change;
};

static void send_attributes(struct request *request, uint64_t expires)
{
    struct answer answer = {((struct attribute_request *)request)->answer_kind,
                            .attributes =
                                describe_attributes(request->fs, request->inode, expires)};

    request_answer(request, &answer);
}

static int answer_attributes(struct request *request)
{
    struct cache *cache = &request->fs->cache;

    if (!request->token)
        return DONE;
    if (request->kind->changes)
        send_attributes(request, cache_tell_new_attributes(cache, request->inode));
    else
        send_attributes(request, cache_tell_attributes(cache, request->inode, request->arrival));
    return DONE;
}

/* A server that goes by paths has lost a file that was removed or replaced. If that is still open,
 * fstat must work all the same, and gets what was last known. */
static int answer_for_lost_file(struct request *request)
{
    struct inode *inode = request->inode;

    if (!fs_has_dialect(request->fs))
        path_fid_drop_all(request->fs, inode);
    if (LIST_EMPTY(&inode->handles) || inode_is_directory(inode) || inode_dentry(inode))
        return -ESTALE;
    cache_note_change(&request->fs->cache, inode);
    return answer_attributes(request);
}

static int finish_getattr(struct request *request, int error)
{
    struct attribute_request *getting = (struct attribute_request *)request;
    const struct p9_attributes *attributes = steps_attributes(request, getting->fid);

    if (error && error != -ENOENT)
        return error;
    if (error || !inode_confirm(&request->fs->cache, request->inode, attributes))
        return answer_for_lost_file(request);
    cache_fill_attributes(&request->fs->cache, request->inode, attributes, request->ticket);
    if (cache_needs_walk(request->inode))
        fid_lookup_verify_dentry(request->fs, request->inode, steps_caller(request));
    return answer_attributes(request);
}

static int start_getattr(struct request *request)
{
    struct attribute_request *getting = (struct attribute_request *)request;
    struct inode *inode = request->inode;
    int status = check_writes(request, inode);

    /* No lookup leads to the root. */
    if (status == READY && inode == request->fs->cache.root) {
        request->fs->agent.kernel_has_root = true;
        status = check_directory_watch(request, inode);
    }
    if (status != READY)
        return status;
    /* The kernel asks after every read and listing, for the sake of atime. */
    if (cache_has_attributes(inode, clock_now()))
        return answer_attributes(request);
    status = fid_lookup(request, inode, &getting->fid);
    if (status != READY)
        return status;
    if (inode_is_directory(inode))
        steps_add_watch(request, inode, getting->fid);
    steps_add_getattr(request, getting->fid);
    return steps_send(request, finish_getattr);
}

/* umount and df stat the mount point, and must not hang with the server. */
static bool answer_root_from_memory(struct request *request)
{
    if (request->inode != request->fs->cache.root)
        return false;
    send_attributes(request, 0);
    return true;
}

static void get_attributes(const struct call *call, struct inode *inode,
                           enum answer_kind answer_kind)
{
    static const struct request_kind kind = {.size = sizeof(struct attribute_request),
                                             .start = start_getattr,
                                             .answer_from_memory = answer_root_from_memory};

    if (replay_takes_getattr(call, inode, answer_kind))
        return;
    struct attribute_request *getting = request_new(call, &kind, inode);
    if (!getting)
        return;
    getting->answer_kind = answer_kind;
    request_start(&getting->request);
}

void op_getattr(const struct call *call, struct inode *inode)
{
    get_attributes(call, inode, ANSWER_ATTRIBUTES);
}

void op_statx(const struct call *call, struct inode *inode)
{
    /* The kernel repeats STATX until it has a birth time, but after ENOSYS uses only GETATTR. */
    if (describe_attributes(call->fs, call->fs->cache.root, 0).has_birth_time)
        get_attributes(call, inode, ANSWER_STATX);
    else
        call_fail(call, -ENOSYS);
}

static int finish_setattr(struct request *request, int error)
{
    struct attribute_request *setting = (struct attribute_request *)request;
    const struct p9_attributes *attributes = steps_attributes(request, setting->fid);
    struct inode *inode = request->inode;
    struct fs *fs = request->fs;

    if (setting->change.valid & P9_SETATTR_SIZE) {
        cache_note_truncation(&fs->cache, inode);
        inode->unsynced = true;
        if (!error && setting->change.size == 0)
            late_error_forget(fs, inode);
    }
    cache_note_result(&fs->cache, inode, attributes, request->ticket);
    if (error)
        return error;
    return inode_confirm(&request->fs->cache, inode, attributes) ? answer_attributes(request)
                                                                 : answer_for_lost_file(request);
}

/* A deferred write would undo a new size or time. A recovery may be about to put an old mode back:
 * see recovery.c. */
static int start_setattr(struct request *request)
{
    struct attribute_request *setting = (struct attribute_request *)request;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_not_recovering(request);
    if (status == READY)
        status = request->handle ? check_open_fid(request, request->handle, &setting->fid)
                                 : fid_lookup(request, request->inode, &setting->fid);
    if (status != READY)
        return status;
    if (setting->change.valid)
        steps_add(request, P9_TSETATTR, setting->fid)->setattr = setting->change;
    steps_add_getattr(request, setting->fid);
    return steps_send(request, finish_setattr);
}

void op_setattr(const struct call *call, struct inode *inode, struct handle *handle,
                const struct p9_tsetattr *change)
{
    static const struct request_kind kind = {
        .size = sizeof(struct attribute_request), .start = start_setattr, .changes = true};
    const struct fs_settings *settings = call->fs->settings;

    if (replay_takes_setattr(call, inode))
        return;
    struct attribute_request *setting = request_new(call, &kind, inode);
    if (!setting)
        return;
    if (handle && !inode_is_directory(inode))
        setting->request.handle = handle_hold(handle);
    setting->answer_kind = ANSWER_ATTRIBUTES;
    setting->change = *change;
    setting->change.uid = owner_map_uid(&call->fs->owners, change->uid);
    setting->change.gid = owner_map_gid(&call->fs->owners, change->gid);
    /* To give a file to the owner that uid= and gid= show for it changes nothing. */
    if (change->uid == settings->uid)
        setting->change.valid &= ~(uint32_t)P9_SETATTR_UID;
    if (change->gid == settings->gid)
        setting->change.valid &= ~(uint32_t)P9_SETATTR_GID;
    request_start(&setting->request);
}
