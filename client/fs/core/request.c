#include "client/fs/core/request.h"

#include "client/fs/cache/cache.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/services/lost_lock.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

static void leave_queue(struct request *request)
{
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, link);
    request->queue = NULL;
}

void request_interrupt(struct request *request)
{
    if (request->is_past_recall)
        return;
    request->interrupted = true;
    if (request->flight == REQUEST_CHAIN)
        chain_cancel(&request->chain);
    else if (request->flight == REQUEST_TRANSFER)
        split_io_cancel(&request->transfer);
    else if (request->flight == REQUEST_IDLE)
        request_end(request, -EINTR);
}

void request_abandon(struct request *request)
{
    request->abandoned = true;
    /* Programs take EINTR from close(2) for success, and cannot ask again. */
    if (request->kind->closes) {
        reply_error(request, request->handle->sync_error ? request->handle->sync_error : -EIO);
        return;
    }
    reply_error(request, -EINTR);
    /* The kernel now lets the next change of this inode through, which must not overtake. */
    if (request->kind->changes && request->flight == REQUEST_CHAIN && !request->among_writes) {
        TAILQ_INSERT_HEAD(&request->inode->writes, request, write_link);
        request->among_writes = request->holds_back = true;
    }
    request_interrupt(request);
}

void *request_new_internal(struct mount *mount, const struct request_kind *kind,
                           struct inode *inode)
{
    struct request *request = malloc(kind->size);

    if (!request)
        return NULL;
    memset(request, 0, offsetof(struct request, text));
    memset(request + 1, 0, kind->size - sizeof *request);
    chain_reset(&request->chain);
    request->kind = kind;
    request->mount = mount;
    request->inode = inode_hold(inode);
    request->arrived = clock_now();
    mount->request_count++;
    return request;
}

void *request_new(fuse_req_t kernel, const struct request_kind *kind, fuse_ino_t id)
{
    struct mount *mount = fuse_req_userdata(kernel);
    const struct fuse_ctx *context = fuse_req_ctx(kernel);
    struct request *request = request_new_internal(mount, kind, inode_of(mount, id));

    if (!request) {
        fuse_reply_err(kernel, ENOMEM);
        return NULL;
    }
    request->kernel = kernel;
    request->caller =
        (struct caller){.uid = context->uid, .gid = context->gid, .pid = context->pid};
    interrupts_add(request);
    return request;
}

static void let_go(struct request *request)
{
    struct inode **inodes[] = {&request->watching, &request->walking, &request->walking_from};

    leave_queue(request);
    while (request->fid_count > 0)
        fid_release(request->fids[--request->fid_count]);
    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        inode_release(request->mount, *inodes[i]);
        *inodes[i] = NULL;
    }
    chain_reset(&request->chain);
    request->preparing = false;
}

void request_start(struct request *request)
{
    let_go(request);
    if (request->interrupted)
        request_end(request, -EINTR);
    else
        request->kind->start(request);
}

/* The kernel was told EINTR, and so knows nothing of what the request went on to do. */
static void drop_abandoned_change(struct request *request)
{
    struct inode *inodes[] = {request->inode, request->other, request->source, request->target};

    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        if (inodes[i]) {
            cache_drop_attributes(request->mount, inodes[i]);
            cache_drop_data(request->mount, inodes[i]);
        }
    }
}

void request_end(struct request *request, int error)
{
    struct mount *mount = request->mount;

    if (error == -EINTR && request->in_doubt && request->kind->only_once)
        error = -EIO; /* EINTR would promise that nothing was done */
    if (error == -ENOSYS)
        error = -EOPNOTSUPP; /* or the kernel would never ask again, and call some things done */
    if (request->kind->ended)
        request->kind->ended(request, error);
    if (request->abandoned && request->kind->changes)
        drop_abandoned_change(request);
    if (error == -ESTALE && request->kernel && !request->handle)
        retry_expect(request);
    reply_error(request, error);
    let_go(request);
    if (request->timer)
        event_free(request->timer);
    handle_release(mount, request->handle);
    inode_release(mount, request->target);
    inode_release(mount, request->source);
    inode_release(mount, request->other);
    inode_release(mount, request->inode);
    mount->request_count--;
    free(request->caller.groups);
    free(mount->last_ended);
    mount->last_ended = request;
}

bool request_keep_name(struct request *request, char kept[P9_NAME_MAX + 1], const char *name)
{
    size_t length = strlen(name);

    if (length > P9_NAME_MAX) {
        request_end(request, -ENAMETOOLONG);
        return false;
    }
    memcpy(kept, name, length + 1);
    return true;
}

void request_wait(struct request *request, struct request_queue *queue)
{
    assert(!request->queue);
    request->queue = queue;
    TAILQ_INSERT_TAIL(queue, request, link);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    request_start(context);
}

void request_sleep(struct request *request, uint64_t nanoseconds)
{
    struct timeval delay = clock_timeval(nanoseconds);

    if (!request->timer)
        request->timer = evtimer_new(request->mount->base, on_timer, request);
    if (!request->timer || evtimer_add(request->timer, &delay) != 0)
        request_end(request, -ENOMEM);
}

void request_start_soon(struct request *request)
{
    leave_queue(request);
    request_wait(request, &request->mount->runnable);
    event_active(request->mount->run, 0, 0);
}

void request_wake(struct request_queue *queue)
{
    while (!TAILQ_EMPTY(queue))
        request_start_soon(TAILQ_FIRST(queue));
}

void request_run_queue(evutil_socket_t fd, short what, void *mount)
{
    struct request_queue *runnable = &((struct mount *)mount)->runnable;

    (void)fd, (void)what;
    while (!TAILQ_EMPTY(runnable))
        request_start(TAILQ_FIRST(runnable));
}

static bool is_safe_to_change(struct request *request)
{
    struct mount *mount = request->mount;

    if (request->in_doubt && request->doubt_epoch <= mount->reconnector.lingering_epoch) {
        log_limited(&mount->log_limit,
                    "a change to %s is in doubt: the lost connection may still carry it out",
                    inode_label(request->inode));
        return false;
    }
    return !lost_lock_forbids(request);
}

bool request_is_online(struct request *request)
{
    struct mount *mount = request->mount;
    bool held_back = mount->regaining_count > 0 && !request->regains_locks;

    if (mount->reconnector.state == RECONNECTOR_FAILED) {
        request_end(request, -EIO);
        return false;
    }
    if (mount->reconnector.state == RECONNECTOR_DOWN || held_back) {
        request_wait(request, &mount->offline);
        return false;
    }
    if (request->kind->changes && !is_safe_to_change(request)) {
        request_end(request, -EIO);
        return false;
    }
    return true;
}

static void on_notices(struct notice_waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, notices);

    request->flight = REQUEST_IDLE;
    request->finish(request, 0);
}

static struct notice_waiter *prepare_to_await(struct request *request, request_finish_fn *finish)
{
    request->finish = finish;
    request->flight = REQUEST_NOTICES;
    request->notices.done = on_notices;
    return &request->notices;
}

void request_await_pages(struct request *request, request_finish_fn *finish)
{
    struct mount *mount = request->mount;
    struct notice_waiter *waiter = prepare_to_await(request, finish);

    if (!notifier_await_pages(&mount->notifier, inode_id(mount, request->inode), waiter))
        on_notices(waiter);
}

void request_await_notices(struct request *request, request_finish_fn *finish)
{
    struct notice_waiter *waiter = prepare_to_await(request, finish);

    if (!notifier_await_all(&request->mount->notifier, waiter))
        on_notices(waiter);
}

static void finish_flushing_mappings(struct request *request, int error)
{
    (void)error;
    request->arrived = clock_now();
    request_start(request);
}

/* The kernel tells us neither of mappings nor of dirty pages, and dropping a file's pages is the
 * only way to have them written. */
bool request_follows_mappings(struct request *request)
{
    struct mount *mount = request->mount;

    if (request->has_flushed_mappings || !handle_allows_dirty_pages(request->inode))
        return true;
    request->has_flushed_mappings = true;
    if (request->inode->has_pages)
        notifier_drop_pages(&mount->notifier, inode_id(mount, request->inode));
    request_await_pages(request, finish_flushing_mappings);
    return false;
}

bool request_follows_writes(struct request *request, struct inode *inode)
{
    const struct request *oldest = inode ? TAILQ_FIRST(&inode->writes) : NULL;

    if (!oldest || oldest == request || oldest->arrived > request->arrived)
        return true;
    request_wait(request, &inode->waiters);
    return false;
}

bool request_follows_deferred_writes(struct request *request)
{
    const struct request *oldest = TAILQ_FIRST(&request->mount->deferred_writes);

    if (!oldest || oldest->deferred_at > request->arrived)
        return true;
    request_wait(request, &oldest->inode->waiters);
    return false;
}

void request_enter_writes(struct request *request)
{
    TAILQ_INSERT_TAIL(&request->inode->writes, request, write_link);
    request->among_writes = true;
}

void request_leave_writes(struct request *request)
{
    TAILQ_REMOVE(&request->inode->writes, request, write_link);
    request->among_writes = request->holds_back = false;
    request_wake(&request->inode->waiters);
}
