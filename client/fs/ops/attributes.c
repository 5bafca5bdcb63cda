/* GETATTR and STATX. */
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/directory_watch.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>

struct attribute_request {
    struct request request;
    enum answer_kind answer_kind;
    struct fid *fid;
};

static int finish_getattr(struct request *request, int error)
{
    struct attribute_request *getting = (struct attribute_request *)request;
    const struct p9_attributes *attributes = steps_attributes(request, getting->fid);

    if (error && error != -ENOENT)
        return error;
    if (error || !inode_confirm(&request->fs->cache, request->inode, attributes))
        return answer_for_lost_file(request, getting->answer_kind);
    cache_fill_attributes(&request->fs->cache, request->inode, attributes, request->ticket);
    if (cache_needs_walk(request->inode))
        fid_lookup_verify_dentry(request->fs, request->inode, steps_caller(request));
    return answer_attributes(request, getting->answer_kind);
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
        return answer_attributes(request, getting->answer_kind);
    status = check_pipeline(request, inode->pipelined.name);
    if (status == READY)
        status = fid_lookup(request, inode, &getting->fid);
    if (status == -ESTALE && fs_is_relaxed(request->fs) && inode->existence == INODE_EXISTS)
        return answer_for_lost_file(request, getting->answer_kind); /* its handle may be lazy */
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
    answer_attributes_until(request, ((struct attribute_request *)request)->answer_kind, 0);
    return true;
}

/* With default_permissions, open(2) asks for the attributes of the file that it has just made. It
 * shows them to nobody, so that one GETATTR gets the predicted ones. Returns whether it did. */
static bool answer_creator(const struct call *call, struct inode *inode, enum answer_kind kind)
{
    struct frontend *frontend = call->fs->frontend;

    if (!inode->creator_will_ask || call->pid != inode->creator)
        return false;
    inode->creator_will_ask = false;
    if (inode->existence == INODE_EXISTS || kind != ANSWER_ATTRIBUTES)
        return false;
    frontend->ops->answer(
        frontend, call->token,
        &(struct answer){kind, .attributes = describe_attributes(call->fs, inode, 0)});
    return true;
}

static void get_attributes(const struct call *call, struct inode *inode,
                           enum answer_kind answer_kind)
{
    static const struct request_kind kind = {.size = sizeof(struct attribute_request),
                                             .start = start_getattr,
                                             .answer_from_memory = answer_root_from_memory};

    if (replay_takes_getattr(call, inode, answer_kind) || answer_creator(call, inode, answer_kind))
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
