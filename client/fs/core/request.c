#include "client/fs/core/request.h"

#include "client/notify/command.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define INTERRUPT_INTERVAL (100 * MILLISECOND)

static void set_state(struct request *request, enum request_state from, enum request_state to)
{
    assert(request->state == from);
    request->state = to;
}

void call_fail(const struct call *call, int error)
{
    struct frontend *frontend = call->fs->frontend;

    frontend->ops->answer(frontend, call->token, &(struct answer){ANSWER_ERROR, .error = error});
}

void call_succeed(const struct call *call)
{
    call_fail(call, 0);
}

bool call_is_agents(const struct call *call)
{
    const struct fs *fs = call->fs;

    return fs->kernel.is_guest ? call->gid == REPLAY_GID : call->pid && call->pid == fs->agent.pid;
}

bool call_refuses_name(const struct call *call, const char *name)
{
    bool is_too_long = strlen(name) > P9_NAME_MAX;

    if (is_too_long)
        call_fail(call, -ENAMETOOLONG);
    return is_too_long;
}

void *request_new_internal(struct fs *fs, const struct request_kind *kind, struct inode *inode)
{
    struct request *request = malloc(kind->size);

    if (!request)
        return NULL;
    memset(request, 0, offsetof(struct request, text));
    memset(request + 1, 0, kind->size - sizeof *request);
    chain_reset(&request->chain);
    request->kind = kind;
    request->state = REQUEST_NEW;
    request->fs = fs;
    request->inode = inode_hold(inode);
    request->arrival = fs_ticket(fs);
    fs->request_count++;
    return request;
}

void request_set_interrupt_timer(struct fs *fs)
{
    struct timeval interval = clock_timeval(INTERRUPT_INTERVAL);

    if (!fs->interrupts.timer_is_set)
        fs->interrupts.timer_is_set = evtimer_add(fs->interrupts.timer, &interval) == 0;
}

static struct request *new_for_call(const struct call *call, const struct request_kind *kind,
                                    struct inode *inode)
{
    struct fs *fs = call->fs;
    struct request *request = request_new_internal(fs, kind, inode);

    if (!request) {
        call_fail(call, -ENOMEM);
        return NULL;
    }
    request->token = call->token;
    request->caller = (struct caller){.uid = call->uid, .gid = call->gid, .pid = call->pid};
    TAILQ_INSERT_TAIL(&fs->interrupts.unanswered, request, unanswered_link);
    fs->frontend->ops->watch_signals(fs->frontend, call->token, request);
    request_set_interrupt_timer(fs);
    /* A dying process closes its files one after another, and none of that should wait. */
    if (call->pid && call->pid == fs->interrupts.dying)
        event_active(fs->interrupts.timer, 0, 0);
    return request;
}

/* If it cannot get a file's ACL for this reason, the kernel still lets root pass. */
void *request_new(const struct call *call, const struct request_kind *kind, struct inode *inode)
{
    if (!call_is_agents(call))
        return new_for_call(call, kind, inode);
    call_fail(call, -EACCES);
    return NULL;
}

void *request_new_on_handle(const struct call *call, const struct request_kind *kind,
                            struct handle *handle)
{
    struct request *request = new_for_call(call, kind, handle->inode);

    if (request)
        request->handle = handle_hold(handle);
    return request;
}

bool request_answer(struct request *request, const struct answer *answer)
{
    struct fs *fs = request->fs;
    void *token = request->token;

    if (!token)
        return false;
    request->token = NULL;
    TAILQ_REMOVE(&fs->interrupts.unanswered, request, unanswered_link);
    return fs->frontend->ops->answer(fs->frontend, token, answer) == 0;
}

void request_answer_data(struct request *request, const void *data, size_t size)
{
    struct iovec vector = {unconst(data), size};

    request_answer(request, &(struct answer){ANSWER_DATA, .data = {&vector, 1}});
}

static void answer_error(struct request *request, int error)
{
    if (request->token)
        request_answer(request, &(struct answer){ANSWER_ERROR, .error = error});
}

void request_end_watch(struct request *request, enum watch_state result)
{
    if (!request->watch_token)
        return;
    cache_end_watch(&request->fs->cache, request->watching, request->watch_token, result,
                    request->ticket);
    request->watch_token = 0;
    request_wake(&request->watching->waiters);
}

/* Gives back what the last start took. */
static void reset(struct request *request)
{
    struct inode **inodes[] = {&request->watching, &request->walking, &request->walking_from};

    request_end_watch(request, WATCH_NONE);
    while (request->fid_count > 0)
        fid_release(request->fids[--request->fid_count]);
    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        inode_release(&request->fs->cache, *inodes[i]);
        *inodes[i] = NULL;
    }
    chain_reset(&request->chain);
    request->is_preparing = request->lacks_a_fid = false;
}

static void end(struct request *request, int error)
{
    struct fs *fs = request->fs;
    struct inode *inodes[] = {request->target, request->source, request->other, request->inode};

    set_state(request, REQUEST_RUNNING, REQUEST_ENDING);
    if (error == -EINTR && request->in_doubt && request->kind->only_once)
        error = -EIO; /* EINTR would promise that nothing was done */
    if (error == -ENOSYS)
        error = -EOPNOTSUPP; /* or the kernel would never ask again, and call some things done */
    if (request->kind->ended)
        request->kind->ended(request, error);
    assert(request->write_role == NOT_A_WRITE && request->pipelined.role == NOT_PIPELINED);
    if (error == -ESTALE && request->token && !request->handle)
        open_retry_expect(&fs->open_retries, request->caller.pid, request->inode,
                          request->is_first_open);
    answer_error(request, error);
    reset(request);
    if (request->timer)
        event_free(request->timer);
    handle_release(fs, request->handle);
    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        /* The kernel was told EINTR, and so knows nothing of what the request went on to do. */
        if (inodes[i] && request->abandoned && request->kind->changes) {
            cache_drop_attributes(&fs->cache, inodes[i]);
            cache_drop_data(&fs->cache, inodes[i]);
        }
        inode_release(&fs->cache, inodes[i]);
    }
    fs->request_count--;
    caller_free(&request->caller);
    free(request);
}

/* The driver. Acts on the status that a stage has returned. */
static void drive(struct request *request, int status)
{
    while (status == RESTART) {
        assert(request->state == REQUEST_RUNNING);
        reset(request);
        status = request->interrupted ? -EINTR : request->kind->start(request);
    }
    if (status == WAITING) {
        assert(request->state != REQUEST_RUNNING);
        return;
    }
    assert(status <= 0);
    end(request, status);
}

int request_suspend(struct request *request, enum request_state state)
{
    set_state(request, REQUEST_RUNNING, state);
    return WAITING;
}

void request_resume(struct request *request, enum request_state state, request_finish_fn *stage,
                    int error)
{
    set_state(request, state, REQUEST_RUNNING);
    drive(request, stage(request, error));
}

void request_start(struct request *request)
{
    set_state(request, REQUEST_NEW, REQUEST_RUNNING);
    drive(request, RESTART);
}

void request_refuse(struct request *request, int error)
{
    set_state(request, REQUEST_NEW, REQUEST_RUNNING);
    drive(request, error);
}

static void enqueue(struct request *request, struct request_queue *queue)
{
    request->queue = queue;
    TAILQ_INSERT_TAIL(queue, request, link);
}

static void dequeue(struct request *request)
{
    assert(request->state == REQUEST_QUEUED);
    TAILQ_REMOVE(request->queue, request, link);
    request->queue = NULL;
}

static void make_runnable(struct request *request)
{
    enqueue(request, &request->fs->runnable);
    event_active(request->fs->run, 0, 0);
}

void request_start_soon(struct request *request)
{
    set_state(request, REQUEST_NEW, REQUEST_QUEUED);
    make_runnable(request);
}

int request_wait(struct request *request, struct request_queue *queue)
{
    const struct fs *fs = request->fs;

    /* It may be waiting for a deferred change, which outlasts the outage: see pipeline.h. */
    if (request->token && fs->pipeline.count > 0 && fs->reconnector.state == RECONNECTOR_FAILED)
        return -EIO;
    enqueue(request, queue);
    return request_suspend(request, REQUEST_QUEUED);
}

void request_wake(struct request_queue *queue)
{
    while (!TAILQ_EMPTY(queue)) {
        struct request *request = TAILQ_FIRST(queue);
        dequeue(request);
        make_runnable(request);
    }
}

void request_wake_one(struct request *request, const struct request_queue *queue)
{
    if (!request || request->queue != queue)
        return;
    dequeue(request);
    make_runnable(request);
}

void request_wake_callers(struct fs *fs)
{
    struct request *request;

    TAILQ_FOREACH (request, &fs->interrupts.unanswered, unanswered_link) {
        if (request->state == REQUEST_QUEUED)
            request_wake_one(request, request->queue);
    }
}

/* Takes a request out of REQUEST_QUEUED or REQUEST_SLEEPING, and starts it. */
static void restart(struct request *request)
{
    if (request->state == REQUEST_QUEUED) {
        dequeue(request);
        request->state = REQUEST_RUNNING;
    } else {
        set_state(request, REQUEST_SLEEPING, REQUEST_RUNNING);
    }
    drive(request, RESTART);
}

static void on_runnable(evutil_socket_t fd, short what, void *context)
{
    struct fs *fs = context;

    (void)fd, (void)what;
    while (!TAILQ_EMPTY(&fs->runnable))
        restart(TAILQ_FIRST(&fs->runnable)); // NOLINT(clang-analyzer-unix.Malloc): it dequeues
}

int requests_open(struct fs *fs)
{
    fs->run = event_new(fs->base, -1, 0, on_runnable, fs);
    return fs->run ? 0 : -ENOMEM;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    restart(context);
}

int request_sleep(struct request *request, uint64_t nanoseconds)
{
    struct timeval delay = clock_timeval(nanoseconds);

    if (!request->timer)
        request->timer = evtimer_new(request->fs->base, on_timer, request);
    if (!request->timer || evtimer_add(request->timer, &delay) != 0)
        return -ENOMEM;
    return request_suspend(request, REQUEST_SLEEPING);
}

static void on_notices(struct notice_waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, notices);

    request_resume(request, REQUEST_AWAITING_NOTICES, request->finish, 0);
}

int request_await_notices(struct request *request, bool and_others, request_finish_fn *finish)
{
    struct frontend *frontend = request->fs->frontend;

    request->finish = finish;
    request->notices.done = on_notices;
    if (!frontend->ops->await_notices(frontend, request->inode, and_others, &request->notices))
        return finish(request, 0);
    return request_suspend(request, REQUEST_AWAITING_NOTICES);
}

void request_enter_writes(struct request *request)
{
    assert(request->write_role == NOT_A_WRITE);
    TAILQ_INSERT_TAIL(&request->inode->writes, request, write_link);
    request->write_role = A_WRITE;
}

void request_leave_writes(struct request *request)
{
    assert(request->write_role != NOT_A_WRITE);
    TAILQ_REMOVE(&request->inode->writes, request, write_link);
    request->write_role = NOT_A_WRITE;
    request_wake(&request->inode->waiters);
}

void request_interrupt(struct request *request)
{
    if (request->has_taken_effect)
        return;
    request->interrupted = true;
    switch (request->state) {
    case REQUEST_IN_CHAIN:
        chain_cancel(&request->chain);
        break;
    case REQUEST_IN_IO:
        split_io_cancel(&request->io);
        break;
    case REQUEST_AWAITING_NOTICES:
        break;
    default:
        restart(request); /* which sees that it was interrupted */
    }
}

void request_abandon(struct request *request)
{
    request->abandoned = true;
    /* Programs take EINTR from close(2) for success, and cannot ask again. */
    if (request->kind->closes) {
        answer_error(request, request->handle->sync_error ? request->handle->sync_error : -EIO);
        return;
    }
    answer_error(request, -EINTR);
    /* The kernel now lets the next change of this inode through, which must not overtake. */
    if (request->kind->changes && request->state == REQUEST_IN_CHAIN &&
        request->write_role == NOT_A_WRITE) {
        TAILQ_INSERT_HEAD(&request->inode->writes, request, write_link);
        request->write_role = AN_ABANDONED_CHANGE;
    }
    request_interrupt(request);
}
