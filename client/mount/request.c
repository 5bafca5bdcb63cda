#include "client/mount/request.h"

#include "client/mount/handle.h"
#include "client/mount/reach.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* The kernel reports every signal, handled or not, and few programs expect EINTR from a file
 * system. So a request that is about to finish is left to do so. */
#define INTERRUPT_GRACE (500 * MILLISECOND)

enum {
    MOST_GROUPS = 1024,
};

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
    free(request);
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

struct fid *request_hold_fid(struct request *request, struct fid *fid)
{
    assert(request->fid_count < REQUEST_MAX_FIDS);
    return request->fids[request->fid_count++] = fid_hold(fid);
}

struct fid *request_new_fid(struct request *request)
{
    struct fid *fid = fid_new(&request->mount->fids);

    if (!fid) {
        request_end(request, -ENOMEM);
        return NULL;
    }
    assert(request->fid_count < REQUEST_MAX_FIDS);
    return request->fids[request->fid_count++] = fid;
}

struct p9_message *request_step(struct request *request, uint8_t type, const struct fid *fid)
{
    return chain_add(&request->chain, type, fid->number);
}

void request_step_getattr(struct request *request, const struct fid *fid)
{
    request_step(request, P9_TGETATTR, fid)->getattr_mask = INODE_GETATTR_MASK;
}

struct fid *request_step_walk(struct request *request, const struct fid *from, const char *name)
{
    struct fid *fid = request_new_fid(request);

    if (fid) {
        struct p9_twalk *walk = &request_step(request, P9_TWALK, from)->walk;
        walk->newfid = fid->number;
        if (name)
            walk->names[walk->count++] = p9_string_of(name);
    }
    return fid;
}

const struct p9_message *request_reply(const struct request *request, uint8_t type)
{
    for (unsigned i = 0; i < request->chain.completed; i++) {
        if (request->chain.steps[i].type == type)
            return &request->chain.replies[i];
    }
    return NULL;
}

const struct p9_attributes *request_attributes(const struct request *request, const struct fid *fid)
{
    const struct chain *chain = &request->chain;

    for (unsigned i = 0; i < chain->completed; i++) {
        if (chain->steps[i].type == P9_TGETATTR && chain->steps[i].fid == fid->number)
            return &chain->replies[i].attributes;
    }
    return NULL;
}

static void set_live(struct request *request, uint32_t number, bool live)
{
    for (unsigned i = 0; i < request->fid_count; i++) {
        if (request->fids[i]->number == number)
            request->fids[i]->live = live;
    }
}

/* Tclunk and Tremove end their fid even when they fail, unless they were flushed. */
static void note_fids(struct request *request, int error)
{
    const struct chain *chain = &request->chain;

    for (unsigned i = 0; i < chain->count && i <= chain->completed; i++) {
        const struct p9_message *step = &chain->steps[i];
        bool succeeded = i < chain->completed;
        if (step->type == P9_TWALK)
            set_live(request, step->walk.newfid, succeeded);
        else if (step->type == P9_TXATTRWALK)
            set_live(request, step->xattr.newfid, succeeded);
        else if (step->type == P9_TATTACH)
            set_live(request, step->fid, succeeded);
        else if (step->type == P9_TCLUNK || step->type == P9_TREMOVE)
            set_live(request, step->fid, !succeeded && error == -EINTR);
    }
}

/* A request that breaks every connection it is sent on must not go round for ever. */
static void survive_loss(struct request *request, bool sent)
{
    const struct mount *mount = request->mount;
    uint64_t now = clock_now();

    request->in_doubt |= sent && !request->preparing;
    if (!request->first_loss)
        request->first_loss = now;
    if (mount->link.state == LINK_FAILED || (sent && rpc_was_rejected(mount->link.session.rpc)) ||
        now - request->first_loss > mount->options->reconnect_timeout)
        request_end(request, -EIO);
    else if (request->interrupted && request->kernel)
        request_end(request, -EINTR);
    else
        request_wait(request, &request->mount->offline);
}

static void land(struct request *request, int error, bool sent)
{
    request->flight = REQUEST_IDLE;
    if (error == -ENOTCONN) {
        survive_loss(request, sent);
        return;
    }
    if (!request->preparing)
        request->first_loss = 0;
    /* Programs repeat a call that says EINTR, for as long as the server likes. */
    request->finish(request, error == -EINTR && !request->interrupted ? -EIO : error);
}

static void on_chain(struct chain *chain, int error)
{
    struct request *request = CONTAINER_OF(chain, struct request, chain);

    if (error != -ENOTCONN) {
        note_fids(request, error);
        watch_note_reply(request);
    }
    if (error == -ESTALE)
        reach_note_stale(request, chain->steps[chain->completed].fid);
    land(request, error, chain->sent);
}

static void on_transfer(struct transfer *transfer, int error)
{
    land(CONTAINER_OF(transfer, struct request, transfer), error, transfer->sent);
}

static bool wants_groups(const struct request *request)
{
    /* Root is either squashed or needs none, and fetching them means reading /proc. */
    return request->mount->link.session.identity.flags & P9_SESSION_WANTS_GROUPS &&
           request->caller.uid != 0;
}

static void fetch_groups(struct request *request)
{
    struct caller *caller = &request->caller;
    gid_t groups[MOST_GROUPS];

    if (caller->complete || !request->kernel || !wants_groups(request))
        return;
    caller->complete = true;
    int count = fuse_req_getgroups(request->kernel, MOST_GROUPS, groups);
    count = MIN(count, MOST_GROUPS);
    if (count <= 0 || !(caller->groups = calloc((size_t)count, sizeof *caller->groups)))
        return;
    for (; caller->group_count < count; caller->group_count++)
        caller->groups[caller->group_count] = htole32(groups[caller->group_count]);
}

int caller_copy(struct caller *copy, const struct caller *caller)
{
    size_t size = caller->group_count * sizeof *caller->groups;

    *copy = *caller;
    if (!caller->groups)
        return 0;
    if (!(copy->groups = malloc(size)))
        return -ENOMEM;
    memcpy(copy->groups, caller->groups, size);
    return 0;
}

static void take_off(struct request *request, request_finish_fn *finish)
{
    request->finish = finish;
    request->asked = clock_now();
    fid_pool_flush(&request->mount->fids);
}

void request_send(struct request *request, request_finish_fn *finish)
{
    const struct caller *caller = &request->caller;

    if (!request->kind->by_handle && request->chain.steps[0].type != P9_TATTACH &&
        (request->mount->options->shared || wants_groups(request))) {
        fetch_groups(request);
        request->chain.caller =
            (struct p9_caller){caller->uid, caller->gid, caller->group_count, caller->groups};
    }
    take_off(request, finish);
    request->flight = REQUEST_CHAIN;
    int error = chain_submit(&request->mount->link.session, &request->chain, on_chain);
    if (error)
        request_end(request, error);
}

void request_transfer(struct request *request, request_finish_fn *finish)
{
    take_off(request, finish);
    request->flight = REQUEST_TRANSFER;
    int error = transfer_submit(&request->mount->link.session, &request->transfer, on_transfer);
    if (error)
        request_end(request, error);
}
