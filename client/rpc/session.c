#include "client/rpc/session.h"

#include "common/base.h"
#include "common/dial.h"
#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DIAL_TIMEOUT (10 * SECOND)
#define HANDSHAKE_TIMEOUT (10 * SECOND)

struct blocking_call {
    struct rpc_call call;
    struct p9_message *reply;
    int error;
    bool done;
};

__attribute__((format(printf, 2, 3))) static void complain(const struct session_options *options,
                                                           const char *format, ...)
{
    char line[SESSION_PROBLEM_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(options->problem ? options->problem : line, sizeof line, format, arguments);
    va_end(arguments);
    if (!options->problem)
        log_line("%s", line);
}

static const char *const versions[] = {P9_VERSION, P9_DIALECT_1, P9_DIALECT_2};

/* The index in `versions`, or -1. */
static int dialect_of(struct p9_string version)
{
    int dialect = ARRAY_LENGTH(versions) - 1;

    while (dialect >= 0 && !p9_string_is(version, versions[dialect]))
        dialect--;
    return dialect;
}

static void on_reply(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct blocking_call *blocking = CONTAINER_OF(call, struct blocking_call, call);

    blocking->error = error;
    blocking->done = true;
    if (error || !blocking->reply)
        return;
    *blocking->reply = *reply;
    /* The string dies with the callback, so it is replaced by a constant that equals it. */
    if (reply->type == P9_RVERSION) {
        int dialect = dialect_of(reply->version.version);
        blocking->reply->version.version =
            p9_string_of(dialect < 0 ? "unknown" : versions[dialect]);
    }
}

int session_call(struct session *session, const struct p9_message *request,
                 struct p9_message *reply)
{
    struct blocking_call blocking = {.call = {.request = *request, .done = on_reply},
                                     .reply = reply};

    rpc_submit(session->rpc, &blocking.call);
    while (!blocking.done)
        event_base_loop(session->base, EVLOOP_ONCE);
    return blocking.error;
}

static const char *cause(const struct session *session, int error)
{
    return error == -ENOTCONN ? rpc_failure(session->rpc) : strerror(-error);
}

static int offer(struct session *session, const char *version, uint32_t msize)
{
    struct p9_message request = {.type = P9_TVERSION, .version = {msize, p9_string_of(version)}};
    struct p9_message reply;
    int error = session_call(session, &request, &reply);

    if (error)
        return error;
    int dialect = dialect_of(reply.version.version);
    if (dialect < 0)
        return -EPROTONOSUPPORT;
    session->dialect = (unsigned)dialect;
    if (reply.version.msize < P9_MSIZE_MIN)
        return -EMSGSIZE;
    session->msize = MIN(msize, reply.version.msize);
    rpc_set_msize(session->rpc, session->msize);
    return 0;
}

static int negotiate(struct session *session, const struct session_options *options)
{
    uint32_t msize = options->msize ? options->msize : P9_MSIZE_MAX;
    int error = options->plain ? -EPROTONOSUPPORT : offer(session, P9_DIALECT_2, msize);

    /* Other servers answer the dialect with "unknown" or, as diod does, with an error. */
    if (error && error != -ENOTCONN)
        error = offer(session, P9_VERSION, msize);
    if (error)
        complain(options, "cannot speak 9P2000.L with %s: %s; %s", options->address.text,
                 cause(session, error),
                 options->address.kind == ADDRESS_EXEC
                     ? "the command must run a server such as ninepind --listen stdio DIR, and "
                       "print nothing else"
                     : "check the address, and the server's log");
    return error;
}

static int attach(struct session *session, const struct session_options *options)
{
    const char *where = options->address.text;
    struct p9_message reply;
    struct p9_message request = {
        .type = P9_TATTACH,
        .fid = session->root = session_take_fid(session),
        .attach = {P9_NOFID, p9_string_of(""), p9_string_of(options->aname), geteuid()},
    };
    int error =
        strlen(options->aname) > PATH_MAX ? -ENAMETOOLONG : session_call(session, &request, &reply);

    if (!error)
        session->root_qid = reply.qid;
    else if (error == -ENOENT && *options->aname)
        complain(options,
                 "%s has no export \"%s\": set aname to a name or path that the server lists as it "
                 "starts, or leave it out if there is only one",
                 where, options->aname);
    else if (error == -ENOENT)
        complain(
            options,
            "%s has no default export: name one with aname; the server lists them as it starts",
            where);
    else if (error == -EPERM || error == -EACCES)
        complain(
            options,
            "%s refused export \"%s\" to this user (%s): check the aname, and the server's log",
            where, options->aname, strerror(-error));
    else
        complain(options, "cannot attach to export \"%s\" of %s: %s", options->aname, where,
                 cause(session, error));
    return error;
}

/* Decoding leaves alone the fields that a message lacks. */
static struct p9_session identity_in(const struct p9_message *reply)
{
    struct p9_session identity = reply->session;

    if (reply->type == P9_RRESUME) {
        identity.id = 0;
        return identity;
    }
    identity = (struct p9_session){.id = reply->session.id, .flags = reply->session.flags};
    memcpy(identity.boot_id, reply->session.boot_id, sizeof identity.boot_id);
    return identity;
}

static int resume(struct session *session, const struct session_options *options)
{
    struct p9_message request = {.type = session->dialect == 1 ? P9_TSESSION : P9_TRESUME,
                                 .fid = session->root,
                                 .session = options->previous};
    struct p9_message reply;

    request.session.features = P9_FEATURES;
    session->identity_asked = clock_now();
    int error = session_call(session, &request, &reply);
    if (error)
        complain(options, "cannot start a session with %s: %s", options->address.text,
                 cause(session, error));
    else
        session->identity = identity_in(&reply);
    return error;
}

static void on_silence(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    rpc_abort(context, "the server does not answer");
}

static int shake_hands(struct session *session, const struct session_options *options)
{
    struct timeval limit = clock_timeval(HANDSHAKE_TIMEOUT);
    struct event *deadline =
        session->rpc ? evtimer_new(session->base, on_silence, session->rpc) : NULL;

    if (!deadline) {
        complain(options, "cannot connect to %s: %s", options->address.text, strerror(ENOMEM));
        return -ENOMEM;
    }
    /* A command such as ssh may be waiting for a password. */
    if (options->address.kind != ADDRESS_EXEC)
        evtimer_add(deadline, &limit);
    int error = negotiate(session, options);
    if (!error && options->aname)
        error = attach(session, options);
    if (!error && options->resumable && session->dialect)
        error = resume(session, options);
    event_free(deadline);
    return error;
}

int session_open(struct session *session, struct event_base *base,
                 const struct session_options *options)
{
    const char *problem;
    int fd = dial(&options->address, DIAL_TIMEOUT, &problem);

    *session = (struct session){.base = base, .root = P9_NOFID};
    if (fd < 0) {
        complain(options, "cannot connect to %s: %s; %s", options->address.text, problem,
                 dial_advice(&options->address, fd));
        return fd;
    }
    session->rpc = rpc_new(base, fd, &options->rpc);
    int error = shake_hands(session, options);
    if (error)
        session_close(session);
    return error;
}

void session_close(struct session *session)
{
    rpc_free(session->rpc);
    free(session->free_fids);
    *session = (struct session){.root = P9_NOFID};
}

uint32_t session_io_size(const struct session *session, uint32_t iounit)
{
    uint32_t size = session->msize - P9_IO_HEADER_SIZE;

    return iounit ? MIN(iounit, size) : size;
}

uint32_t session_take_fid(struct session *session)
{
    return session->free_count ? session->free_fids[--session->free_count] : session->next_fid++;
}

void session_return_fid(struct session *session, uint32_t fid)
{
    if (session->free_count == session->free_capacity) {
        size_t capacity = MAX(64, 2 * session->free_capacity);
        uint32_t *grown = reallocarray(session->free_fids, capacity, sizeof *grown);
        if (!grown)
            return; /* the number merely goes unused */
        session->free_fids = grown;
        session->free_capacity = capacity;
    }
    session->free_fids[session->free_count++] = fid;
}
