#include "client/fs/services/lazy_open.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>

#define DELAY (10 * MILLISECOND)

struct lazy_opening {
    struct request request;
    struct fid *fid;
    bool may_be_append_only;
};

static int finish_opening(struct request *request, int error)
{
    struct lazy_opening *opening = (struct lazy_opening *)request;
    struct handle *handle = request->handle;
    const struct p9_message *opened = steps_reply(request, P9_TLOPEN);
    int confirmed = request->walking ? fid_lookup_confirm(request, opening->fid, error) : 0;

    /* The file may have another name, or one that still works if its fid does not. */
    if (confirmed == -ESTALE || error == -ESTALE)
        return error == -ESTALE && request->walking ? error : RESTART;
    if (error == -EPERM && opening->may_be_append_only) {
        opening->may_be_append_only = false;
        handle->flags |= P9_OPEN_APPEND; /* see open.c */
        return RESTART;
    }
    if (!opened)
        return error;
    handle->fid = fid_hold(opening->fid);
    handle->iounit = opened->opened.iounit;
    handle->is_lazy = false;
    if (handle_is_writable(handle)) {
        handle->traits =
            handle_traits_of(request->fs, request->inode, steps_reply(request, P9_TSTATFS));
        permit_withdraw_unless_safe(&request->fs->permits, handle->traits);
    }
    return DONE;
}

/* A fid still leads to the file if the host has just given its name to another. */
static int start_opening(struct request *request)
{
    struct lazy_opening *opening = (struct lazy_opening *)request;
    struct fid *path = path_fid_find(request->fs, request->inode, &request->caller);
    int status = path ? fid_lookup(request, request->inode, &path)
                      : fid_lookup_by_name(request, request->inode, &opening->fid);

    if (status != READY)
        return status;
    if (path)
        opening->fid = steps_add_walk(request, path, NULL);
    steps_add(request, P9_TLOPEN, opening->fid)->open_flags = request->handle->flags;
    steps_add_statfs_for_open(request, opening->fid,
                              handle_is_writable(request->handle) ? O_WRONLY : O_RDONLY);
    return steps_send(request, finish_opening);
}

static void end_opening(struct request *request, int error)
{
    struct handle *handle = request->handle;

    handle->is_recovering = false;
    if (error) {
        handle->recovery_error = error;
        handle->recovery_failed_at = clock_now();
    }
    request_wake(&request->inode->waiters);
}

int lazy_open_now(struct fs *fs, struct handle *handle)
{
    static const struct request_kind kind = {.size = sizeof(struct lazy_opening),
                                             .start = start_opening,
                                             .ended = end_opening,
                                             .reopens = true};

    if (handle->awaits_open)
        TAILQ_REMOVE(&fs->lazy_opens.handles, handle, lazy_link);
    handle->awaits_open = false;
    if (handle->is_recovering)
        return 0;
    struct lazy_opening *opening = request_new_internal(fs, &kind, handle->inode);
    if (!opening)
        return -ENOMEM;
    opening->may_be_append_only = handle->appends;
    opening->request.handle = handle_hold(handle);
    handle->is_recovering = true;
    int error = caller_copy(&opening->request.caller, &handle->opener);
    if (error)
        request_refuse(&opening->request, error);
    else
        request_start_soon(&opening->request);
    return error;
}

static void set_timer(struct fs *fs)
{
    struct timeval delay = clock_timeval(DELAY);

    if (!evtimer_pending(fs->lazy_opens.timer, NULL))
        evtimer_add(fs->lazy_opens.timer, &delay);
}

void lazy_open_later(struct fs *fs, struct handle *handle)
{
    handle->is_lazy = handle->awaits_open = true;
    handle->opened_at = clock_now();
    TAILQ_INSERT_TAIL(&fs->lazy_opens.handles, handle, lazy_link);
    set_timer(fs);
}

/* Without memory a handle is left to be opened at its first use. */
static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct fs *fs = context;
    uint64_t now = clock_now();

    (void)fd, (void)what;
    for (struct handle *handle; (handle = TAILQ_FIRST(&fs->lazy_opens.handles));) {
        if (handle->opened_at + DELAY / 2 > now) {
            set_timer(fs);
            break;
        }
        lazy_open_now(fs, handle);
    }
}

int lazy_opens_open(struct fs *fs)
{
    fs->lazy_opens.timer = evtimer_new(fs->base, on_timer, fs);
    return fs->lazy_opens.timer ? 0 : -ENOMEM;
}

int check_handles_opened(struct request *request, struct inode *inode)
{
    struct handle *handle;
    bool is_opening = false;

    if (!inode)
        return READY;
    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle->awaits_open)
            lazy_open_now(request->fs, handle);
        is_opening |= handle->is_recovering;
    }
    return is_opening ? request_wait(request, &inode->waiters) : READY;
}
