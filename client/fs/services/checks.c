#include "client/fs/services/checks.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/core/steps.h"
#include "client/fs/services/lost_lock.h"

#include <errno.h>

static bool is_safe_to_change(struct request *request)
{
    struct fs *fs = request->fs;

    if (request->in_doubt && request->doubt_epoch <= fs->reconnector.lingering_epoch) {
        log_limited(&fs->log_limit,
                    "a change to %s is in doubt: the lost connection may still carry it out",
                    inode_label(request->inode));
        return false;
    }
    return !lost_lock_forbids(request);
}

int check_online(struct request *request)
{
    struct fs *fs = request->fs;
    bool is_behind_locks = fs->regaining_count > 0 && !request->regains_locks;

    if (fs->reconnector.state == RECONNECTOR_FAILED) {
        if (!pipeline_outlasts_outage(request))
            return -EIO;
        request->first_loss = 0;
    }
    if (fs->reconnector.state != RECONNECTOR_UP || is_behind_locks)
        return request_wait(request, &fs->offline);
    /* Until that is settled, nobody knows by which name the file is found. */
    const struct request *move = pipeline_move_in_doubt(fs);
    if (move && move != request && !request->regains_locks)
        return request_wait(request, &fs->pipeline.waiters);
    if (!request->kind->changes)
        return READY;
    int status = request_is_pipelined(request) ? READY : check_pipeline(request, UINT64_MAX);
    return status == READY && !is_safe_to_change(request) ? -EIO : status;
}

int check_made(struct request *request, struct inode *inode)
{
    if (inode->existence != INODE_TO_BE_MADE)
        return inode->existence == INODE_EXISTS ? READY : -ESTALE;
    if (request_is_pipelined(request) && path_fid_find(request->fs, inode, &request->caller))
        return READY;
    return request_wait(request, &inode->waiters);
}

int check_name(struct request *request, const struct inode *directory, const char *name)
{
    const struct request *last = pipeline_last_on_name(request->fs, directory, name);

    return last && !request_is_pipelined(request)
               ? check_pipeline(request, last->pipelined.sequence)
               : READY;
}

int check_writes(struct request *request, struct inode *inode)
{
    if (!inode || request_is_pipelined(request))
        return READY;
    const struct request *oldest = TAILQ_FIRST(&inode->writes);
    if (!oldest || oldest->arrival.sequence >= request->arrival.sequence)
        return check_pipeline(request, inode->pipelined.any);
    return request_wait(request, &inode->waiters);
}

int check_deferred_writes(struct request *request)
{
    const struct request *oldest = TAILQ_FIRST(&request->fs->deferred_writes);

    if (!oldest || oldest->deferred_sequence > request->arrival.sequence)
        return check_pipeline(request, UINT64_MAX);
    return request_wait(request, &oldest->inode->waiters);
}

static int finish_flushing_mappings(struct request *request, int error)
{
    (void)error;
    request->arrival = fs_ticket(request->fs);
    return RESTART;
}

/* The kernel tells us neither of mappings nor of dirty pages, and dropping a file's pages is the
 * only way to have them written. */
int check_mappings(struct request *request)
{
    if (request->has_flushed_mappings || !handle_allows_dirty_pages(request->inode))
        return READY;
    request->has_flushed_mappings = true;
    cache_flush_pages(&request->fs->cache, request->inode);
    return request_await_notices(request, false, finish_flushing_mappings);
}

int check_not_recovering(struct request *request)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &request->inode->handles, link) {
        if (handle->is_recovering)
            return request_wait(request, &request->inode->waiters);
    }
    return READY;
}

/* A server that refuses does not act as root, and so clears the bits along with the change. */
static int finish_clearing_setid(struct request *request, int error)
{
    request->has_cleared_setid = true;
    return error && error != -EPERM && error != -EACCES ? error : RESTART;
}

int check_setid_cleared(struct request *request, struct fid *fid)
{
    if (request->has_cleared_setid || request->caller.uid == 0 ||
        request->handle->opener.uid != 0 ||
        !(request->inode->attributes.mode & (S_ISUID | S_ISGID)))
        return READY;
    request->is_preparing = true;
    /* That is chown(-1, -1). Unlike a new mode, it cannot undo a chmod that we have not seen. */
    steps_add(request, P9_TSETATTR, fid)->setattr = (struct p9_tsetattr){.valid = P9_SETATTR_CTIME};
    return steps_send(request, finish_clearing_setid);
}
