#include "client/mount/request.h"

#include "client/mount/handle.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* The kernel reports every signal, handled or not, and few programs expect EINTR from a file
 * system. So a request that is about to finish is left to do so. */
#define INTERRUPT_GRACE (500 * MILLISECOND)

static void leave_queue(struct request *request)
{
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, link);
    request->queue = NULL;
}

static void on_interrupted(evutil_socket_t fd, short what, void *context)
{
    struct request *request = context;

    (void)fd, (void)what;
    if (!request->kernel)
        return;
    request->interrupted = true;
    if (request->flight == REQUEST_CHAIN)
        chain_cancel(&request->chain);
    else if (request->flight == REQUEST_TRANSFER)
        transfer_cancel(&request->transfer);
    else
        request_end(request, -EINTR);
}

/* libfuse forbids answering from here. */
static void on_signal(fuse_req_t kernel, void *context)
{
    struct request *request = context;
    struct timeval grace = clock_timeval(request->eager ? 0 : INTERRUPT_GRACE);

    (void)kernel;
    if (!request->interrupt &&
        (request->interrupt = evtimer_new(request->mount->base, on_interrupted, request)))
        evtimer_add(request->interrupt, &grace);
}

void *request_new_errand(struct mount *mount, const struct request_kind *kind, struct inode *inode)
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
    struct request *request = request_new_errand(mount, kind, inode_of(mount, id));

    if (!request) {
        fuse_reply_err(kernel, ENOMEM);
        return NULL;
    }
    request->kernel = kernel;
    request->caller =
        (struct caller){.uid = context->uid, .gid = context->gid, .pid = context->pid};
    fuse_req_interrupt_func(kernel, on_signal, request);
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
    if (request->interrupted && request->kernel)
        request_end(request, -EINTR);
    else
        request->kind->start(request);
}

fuse_req_t request_answer(struct request *request)
{
    fuse_req_t kernel = request->kernel;

    request->kernel = NULL;
    return kernel;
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
    if (request->kernel)
        fuse_reply_err(request->kernel, -error);
    let_go(request);
    if (request->timer)
        event_free(request->timer);
    if (request->interrupt)
        event_free(request->interrupt);
    handle_release(mount, request->handle);
    inode_release(mount, request->victim);
    inode_release(mount, request->subject);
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

bool request_is_online(struct request *request)
{
    enum link_state state = request->mount->link.state;

    if (state == LINK_DOWN)
        request_wait(request, &request->mount->offline);
    else if (state == LINK_FAILED)
        request_end(request, -EIO);
    return state == LINK_UP;
}

bool request_follows_writes(struct request *request, struct inode *inode)
{
    const struct request *oldest = inode ? TAILQ_FIRST(&inode->writes) : NULL;

    if (!oldest || oldest == request || oldest->arrived > request->arrived)
        return true;
    request_wait(request, &inode->waiters);
    return false;
}

void request_enter_writes(struct request *request)
{
    TAILQ_INSERT_TAIL(&request->inode->writes, request, write_link);
}

void request_leave_writes(struct request *request)
{
    TAILQ_REMOVE(&request->inode->writes, request, write_link);
    request_wake(&request->inode->waiters);
}
