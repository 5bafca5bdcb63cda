#include "client/cli/base/remote.h"

#include "client/rpc/blocking.h"
#include "client/rpc/walk.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK (250 * MILLISECOND)
/* After a signal only the clean-up is left, which is not worth a long wait. */
#define TIMEOUT_AFTER_SIGNAL (5 * SECOND)

static uint64_t current_timeout(const void *context)
{
    const struct remote *remote = context;

    return remote->timeout;
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct remote *remote = context;

    (void)fd, (void)what;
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
    remote->timeout = TIMEOUT_AFTER_SIGNAL;
}

int remote_catch_signals(struct remote *remote)
{
    static const int numbers[ARRAY_LENGTH(remote->signals)] = {SIGINT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        struct sigaction action;
        remote->signals[i] = evsignal_new(remote->base, numbers[i], on_signal, remote);
        sigaction(numbers[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) /* leave it ignored, as nohup(1) wants */
            continue;
        int error = remote->signals[i] ? event_add(remote->signals[i], NULL) : -ENOMEM;
        if (error) {
            log_line("cannot catch signals: %s", strerror(errno));
            return -ENOMEM;
        }
        /* libevent sets SA_RESTART. Clear it, so that the signal also ends a write(2) to a stalled
         * pipe. */
        sigaction(numbers[i], NULL, &action);
        action.sa_flags &= ~SA_RESTART;
        sigaction(numbers[i], &action, NULL);
    }
    return 0;
}

static int start_ticker(struct remote *remote)
{
    struct timeval period = clock_timeval(TICK);

    remote->ticker = event_new(remote->base, -1, EV_PERSIST, on_tick, remote);
    if (!remote->ticker)
        return -ENOMEM;
    return event_add(remote->ticker, &period) == 0 ? 0 : -ENOMEM;
}

static int report_no_loop(void)
{
    log_line("cannot start an event loop: %s", strerror(errno));
    return -ENOMEM;
}

int remote_open(struct remote *remote, const struct session_options *options, uint64_t timeout)
{
    struct watchdog_policy policy = {
        .tick = TICK,
        .current_timeout = current_timeout,
        .context = remote,
        .reason = "the server does not answer; --timeout waits longer",
    };

    *remote = (struct remote){.base = event_base_new(),
                              .timeout = timeout ? timeout * SECOND : WATCHDOG_NEVER};
    if (!remote->base)
        return report_no_loop();
    int error = session_open(&remote->session, remote->base, options);
    if (error)
        return error;
    rpc_set_watchdog(remote->session.rpc, &policy);
    return start_ticker(remote) == 0 ? 0 : report_no_loop();
}

void remote_close(struct remote *remote)
{
    if (remote->session.rpc)
        blocking_drain(remote->session.rpc);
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
    if (error == -EACCES && remote->session.uid == 0)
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

    if (request->type == P9_TWALK)
        error = walk_finish(&remote->session, request, error, reply);
    else if (request->type == P9_TCLUNK || request->type == P9_TREMOVE)
        session_return_fid(&remote->session, request->fid);
    call->done(call, error, error ? NULL : reply);
}

void remote_submit(struct remote *remote, struct remote_call *call,
                   const struct p9_message *request, remote_done_fn *done)
{
    call->rpc.request = *request;
    call->rpc.done = on_reply;
    call->remote = remote;
    call->done = done;
    rpc_submit(remote->session.rpc, &call->rpc);
}

struct p9_message remote_walk_request(struct remote *remote, uint32_t from, const char *name,
                                      uint32_t *to)
{
    struct p9_message request = walk_request(&remote->session, from, p9_string_of(name));

    *to = request.walk.newfid;
    return request;
}

void remote_clunk(struct remote *remote, uint32_t fid)
{
    session_clunk(&remote->session, fid);
}

int remote_call(struct remote *remote, const struct p9_message *request, struct p9_message *reply,
                void *destination)
{
    if (remote->signal)
        return -EINTR;
    return blocking_call(remote->session.rpc, request, reply, destination);
}

int remote_walk(struct remote *remote, uint32_t from, const char *name, uint32_t *to)
{
    *to = P9_NOFID;
    if (remote->signal)
        return -EINTR;
    return walk_name(&remote->session, from, name, to);
}

int remote_readlink(struct remote *remote, uint32_t fid, char target[PATH_MAX])
{
    target[0] = '\0';
    if (remote->signal)
        return -EINTR;
    return walk_read_link(&remote->session, fid, target);
}

int remote_getattr(struct remote *remote, uint32_t fid, struct p9_attributes *attributes)
{
    struct p9_message request = {.type = P9_TGETATTR, .fid = fid, .getattr_mask = P9_GETATTR_BASIC};
    struct p9_message reply = {0};
    int error = remote_call(remote, &request, &reply, NULL);

    *attributes = reply.attributes;
    return error;
}
