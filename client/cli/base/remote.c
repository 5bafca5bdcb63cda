#include "client/cli/base/remote.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TICKS_PER_SECOND = 4,
};

/* Silence is counted in ticks rather than by the clock, so that the time for which the program was
 * stopped, or blocked on its output, is not held against the server. */
static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct remote *remote = context;

    (void)fd, (void)what;
    if (remote->in_flight > 0 && remote->tick_limit && ++remote->silent_ticks > remote->tick_limit)
        rpc_abort(remote->session.rpc, "the server does not answer; --timeout waits longer");
    if (remote->tick)
        remote->tick(remote->tick_context);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct remote *remote = context;

    (void)what;
    if (remote->signal)
        rpc_abort(remote->session.rpc, "interrupted");
    remote->signal = number;
    /* Cleaning up is worth a short wait only. */
    remote->tick_limit = 5 * TICKS_PER_SECOND;
}

int remote_catch_signals(struct remote *remote)
{
    static const int numbers[ARRAY_LENGTH(remote->signals)] = {SIGINT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        struct sigaction action;
        remote->signals[i] = evsignal_new(remote->base, numbers[i], on_signal, remote);
        sigaction(numbers[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) /* as under nohup */
            continue;
        if (!remote->signals[i] || event_add(remote->signals[i], NULL) != 0) {
            log_line("cannot catch signals: %s", strerror(errno));
            return -ENOMEM;
        }
        /* Without SA_RESTART, so that a write to a stalled pipe ends too. */
        sigaction(numbers[i], NULL, &action);
        action.sa_flags &= ~SA_RESTART;
        sigaction(numbers[i], &action, NULL);
    }
    return 0;
}

static int start_ticker(struct remote *remote)
{
    struct timeval period = clock_timeval(SECOND / TICKS_PER_SECOND);

    remote->ticker = event_new(remote->base, -1, EV_PERSIST, on_tick, remote);
    return remote->ticker && event_add(remote->ticker, &period) == 0 ? 0 : -ENOMEM;
}

int remote_open(struct remote *remote, const struct session_options *options, uint64_t timeout)
{
    *remote = (struct remote){.base = event_base_new(), .tick_limit = timeout * TICKS_PER_SECOND};
    int error = remote->base ? session_open(&remote->session, remote->base, options) : 0;

    if (!error && (!remote->base || start_ticker(remote) != 0)) {
        log_line("cannot start an event loop: %s", strerror(errno));
        error = -ENOMEM;
    }
    return error;
}

void remote_close(struct remote *remote)
{
    while (remote->in_flight > 0)
        remote_step(remote);
    session_close(&remote->session);
    buffer_pool_empty(&remote->pool);
    for (size_t i = 0; i < ARRAY_LENGTH(remote->signals); i++) {
        if (remote->signals[i])
            event_free(remote->signals[i]);
    }
    if (remote->ticker)
        event_free(remote->ticker);
    if (remote->base)
        event_base_free(remote->base);
}

void remote_step(struct remote *remote)
{
    event_base_loop(remote->base, EVLOOP_ONCE);
}

bool remote_stopping(const struct remote *remote)
{
    return remote->signal || rpc_failure(remote->session.rpc);
}

const char *remote_strerror(const struct remote *remote, int error)
{
    const char *failure = rpc_failure(remote->session.rpc);

    if (remote->signal && (error == -EINTR || error == -ENOTCONN))
        return "interrupted";
    if (error == -EXDEV)
        return "the path, or a symbolic link in it, leads outside the export";
    if (error == -ENOENT)
        return "No such file or directory on the server; paths start at the export's root";
    if (error == -EACCES && geteuid() == 0)
        return "Permission denied by the server, where root may act as nobody; see its "
               "--no-root-squash";
    if (error == -EACCES)
        return "Permission denied by the server; see the owners and modes with ninepin ls -l";
    if (error == -EROFS)
        return "Read-only file system on the server; see whether it runs with --read-only";
    if (error == -E2BIG)
        return "the listing is larger than the limit of 256 MiB";
    if (error == -EPROTO)
        return "the server's answer makes no sense";
    return error == -ENOTCONN && failure ? failure : strerror(-error);
}

static void on_reply(struct rpc_call *rpc, int error, const struct p9_message *reply)
{
    struct remote_call *call = CONTAINER_OF(rpc, struct remote_call, rpc);
    struct remote *remote = call->remote;
    const struct p9_message *request = &rpc->request;

    remote->in_flight--;
    remote->silent_ticks = 0;
    if (request->type == P9_TWALK && error) {
        session_return_fid(&remote->session, request->walk.newfid);
    } else if (request->type == P9_TWALK && reply->walked.count < request->walk.count) {
        remote_clunk(remote, request->walk.newfid); /* diod keeps it */
        error = -ENOENT;
    } else if (request->type == P9_TCLUNK || request->type == P9_TREMOVE) {
        session_return_fid(&remote->session, request->fid);
    }
    call->done(call, error, error ? NULL : reply);
}

void remote_submit(struct remote *remote, struct remote_call *call,
                   const struct p9_message *request, remote_done_fn *done)
{
    call->rpc.request = *request;
    call->rpc.done = on_reply;
    call->remote = remote;
    call->done = done;
    remote->in_flight++;
    rpc_submit(remote->session.rpc, &call->rpc);
}

struct p9_message remote_walk_request(struct remote *remote, uint32_t from, const char *name,
                                      uint32_t *to)
{
    *to = session_take_fid(&remote->session);
    return (struct p9_message){
        .type = P9_TWALK,
        .fid = from,
        .walk = {.newfid = *to, .count = *name != '\0', .names = {p9_string_of(name)}},
    };
}

static void on_clunked(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)error, (void)reply;
    free(call);
}

void remote_clunk(struct remote *remote, uint32_t fid)
{
    /* Without memory the fid stays until the connection ends. */
    struct remote_call *call = fid == P9_NOFID ? NULL : calloc(1, sizeof *call);

    if (call)
        remote_submit(remote, call, &(struct p9_message){.type = P9_TCLUNK, .fid = fid},
                      on_clunked);
}

int remote_link_target(const struct p9_message *reply, char target[PATH_MAX])
{
    struct p9_string text = reply->target;

    if (text.length == 0 || text.length >= PATH_MAX || memchr(text.data, '\0', text.length))
        return -EPROTO;
    memcpy(target, text.data, text.length);
    target[text.length] = '\0';
    return 0;
}

struct blocking_call {
    struct remote_call call;
    struct p9_message *reply;
    char *link_target;
    int error;
    bool done;
};

static void on_awaited(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct blocking_call *blocking = CONTAINER_OF(call, struct blocking_call, call);

    if (!error && blocking->reply)
        *blocking->reply = *reply;
    if (!error && blocking->link_target)
        error = remote_link_target(reply, blocking->link_target);
    blocking->error = error;
    blocking->done = true;
}

static int await(struct remote *remote, struct blocking_call *blocking,
                 const struct p9_message *request)
{
    if (remote->signal)
        return -EINTR;
    remote_submit(remote, &blocking->call, request, on_awaited);
    while (!blocking->done)
        remote_step(remote);
    return blocking->error;
}

int remote_call(struct remote *remote, const struct p9_message *request, struct p9_message *reply,
                void *destination)
{
    struct blocking_call blocking = {.call.rpc.destination = destination, .reply = reply};

    return await(remote, &blocking, request);
}

int remote_walk(struct remote *remote, uint32_t from, const char *name, uint32_t *to)
{
    struct p9_message request = remote_walk_request(remote, from, name, to);
    int error = remote_call(remote, &request, NULL, NULL);

    if (error)
        *to = P9_NOFID;
    return error;
}

int remote_getattr(struct remote *remote, uint32_t fid, struct p9_attributes *attributes)
{
    struct p9_message request = {.type = P9_TGETATTR, .fid = fid, .getattr_mask = P9_GETATTR_BASIC};
    struct p9_message reply = {0};
    int error = remote_call(remote, &request, &reply, NULL);

    *attributes = reply.attributes;
    return error;
}

int remote_readlink(struct remote *remote, uint32_t fid, char target[PATH_MAX])
{
    struct blocking_call blocking = {.link_target = target};

    target[0] = '\0';
    return await(remote, &blocking, &(struct p9_message){.type = P9_TREADLINK, .fid = fid});
}
