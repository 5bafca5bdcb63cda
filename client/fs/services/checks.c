#include "client/fs/services/checks.h"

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

    if (fs->reconnector.state == RECONNECTOR_FAILED)
        return -EIO;
    if (fs->reconnector.state == RECONNECTOR_DOWN || is_behind_locks)
        return request_wait(request, &fs->offline);
    if (request->kind->changes && !is_safe_to_change(request))
        return -EIO;
    return READY;
}

int check_writes(struct request *request, struct inode *inode)
{
    const struct request *oldest = inode ? TAILQ_FIRST(&inode->writes) : NULL;

    if (!oldest || oldest->arrival.sequence >= request->arrival.sequence)
        return READY;
    return request_wait(request, &inode->waiters);
}

int check_deferred_writes(struct request *request)
{
    const struct request *oldest = TAILQ_FIRST(&request->fs->deferred_writes);

    if (!oldest || oldest->deferred_sequence > request->arrival.sequence)
        return READY;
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
