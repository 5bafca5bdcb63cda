#include "client/rpc/session.h"

#include "client/rpc/blocking.h"
#include "client/rpc/ssh_log.h"
#include "client/rpc/tag_table.h"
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

__attribute__((format(printf, 2, 3))) static void
report_failure(const struct session_options *options, const char *format, ...)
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

int session_call(struct session *session, const struct p9_message *request,
                 struct p9_message *reply)
{
    uint64_t start = clock_now();
    int error = blocking_call(session->rpc, request, reply, NULL);
    uint64_t round_trip = clock_now() - start;

    session->least_round_trip = MIN(session->least_round_trip, round_trip);
    return error;
}

int session_ping(struct session *session)
{
    const struct p9_message request = {.type = P9_TFLUSH, .oldtag = TAG_NEVER_USED};
    struct p9_message reply;

    return session_call(session, &request, &reply);
}

static const char *cause(const struct session *session, int error)
{
    return error == -ENOTCONN ? rpc_failure(session->rpc) : strerror(-error);
}

struct version_offer {
    struct session *session;
    uint32_t msize;
};

static int accept_version(const struct p9_message *reply, void *context)
{
    const struct version_offer *offer = context;
    struct session *session = offer->session;
    int dialect = dialect_of(reply->version.version);

    if (dialect < 0)
        return -EPROTONOSUPPORT;
    session->dialect = (unsigned)dialect;
    if (reply->version.msize < P9_MSIZE_MIN)
        return -EMSGSIZE;
    session->msize = MIN(offer->msize, reply->version.msize);
    return 0;
}

static int offer_version(struct session *session, const char *version, uint32_t msize)
{
    struct p9_message request = {.type = P9_TVERSION, .version = {msize, p9_string_of(version)}};
    struct version_offer offer = {session, msize};
    int error = blocking_call_with_reader(session->rpc, &request, accept_version, &offer);

    if (!error)
        rpc_set_msize(session->rpc, session->msize);
    return error;
}

static const char *negotiation_advice(const struct address *address)
{
    if (address->kind == ADDRESS_SSH)
        return "ninepind must start there, and nothing else may print on standard output";
    if (address->kind == ADDRESS_EXEC)
        return "the command must run a server such as ninepind --listen stdio DIR, and print "
               "nothing else";
    return "check the address, and the server's log";
}

static int negotiate(struct session *session, const struct session_options *options)
{
    uint32_t msize = options->msize ? options->msize : P9_MSIZE_MAX;
    int error = options->plain ? -EPROTONOSUPPORT : offer_version(session, P9_DIALECT_2, msize);

    /* Other servers answer the dialect with "unknown" or, as diod does, with an error. */
    if (error && error != -ENOTCONN)
        error = offer_version(session, P9_VERSION, msize);
    if (error)
        report_failure(options, "cannot speak 9P2000.L with %s: %s; %s", options->address.text,
                       cause(session, error), negotiation_advice(&options->address));
    return error;
}

static int attach(struct session *session, const struct session_options *options)
{
    const char *where = options->address.text;
    struct p9_message reply;
    struct p9_message request = {
        .type = P9_TATTACH,
        .fid = session_take_fid(session),
        .attach = {P9_NOFID, p9_string_of(""), p9_string_of(options->aname), session->uid},
    };
    int error = -ENAMETOOLONG;

    session->root = request.fid;
    if (strlen(options->aname) <= PATH_MAX)
        error = session_call(session, &request, &reply);
    if (!error)
        session->root_qid = reply.qid;
    else if (error == -ENOENT && *options->aname)
        report_failure(
            options,
            "%s has no export \"%s\": set aname to a name or path that the server lists as it "
            "starts, or leave it out if there is only one",
            where, options->aname);
    else if (error == -ENOENT)
        report_failure(
            options,
            "%s has no default export: name one with aname; the server lists them as it starts",
            where);
    else if (error == -EPERM || error == -EACCES)
        report_failure(
            options,
            "%s refused export \"%s\" to this user (%s): check the aname, and the server's log",
            where, options->aname, strerror(-error));
    else
        report_failure(options, "cannot attach to export \"%s\" of %s: %s", options->aname, where,
                       cause(session, error));
    return error;
}

/* Rsession and Rresume each fill only part of struct p9_session, and decoding leaves the other
 * fields undefined. This zeroes them. */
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

    request.session.features = P9_FEATURES & ~options->declined_features;
    session->identity_asked = clock_now();
    int error = session_call(session, &request, &reply);
    if (error)
        report_failure(options, "cannot start a session with %s: %s", options->address.text,
                       cause(session, error));
    else
        session->identity = identity_in(&reply);
    return error;
}

static void on_handshake_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    rpc_abort(context, "the server does not answer");
}

static int handshake(struct session *session, const struct session_options *options)
{
    struct timeval limit = clock_timeval(HANDSHAKE_TIMEOUT);
    struct event *deadline =
        session->rpc ? evtimer_new(session->base, on_handshake_timeout, session->rpc) : NULL;

    if (!deadline) {
        report_failure(options, "cannot connect to %s: %s", options->address.text,
                       strerror(ENOMEM));
        return -ENOMEM;
    }
    /* A command may be waiting for a password, unless ssh_dial has seen it answer. */
    if (options->address.kind != ADDRESS_EXEC ||
        (options->redial_timeout && address_uses_ssh(&options->address)))
        evtimer_add(deadline, &limit);
    int error = negotiate(session, options);
    if (!error && options->aname)
        error = attach(session, options);
    if (!error && options->resumable && session->dialect)
        error = resume(session, options);
    event_free(deadline);
    return error;
}

int session_dial(const struct session_options *options, struct ssh_login *login,
                 char problem[SESSION_PROBLEM_SIZE])
{
    const struct address *address = &options->address;
    const char *phrase;

    *login = (struct ssh_login){.log_fd = -1, .uid = geteuid(), .gid = getegid()};
    if (address->kind == ADDRESS_SSH || (options->redial_timeout && address_uses_ssh(address)))
        return ssh_dial(address, &options->ssh, options->redial_timeout, login, problem);
    int fd = dial(address, DIAL_TIMEOUT, &phrase);
    if (fd < 0)
        snprintf(problem, SESSION_PROBLEM_SIZE, "%s; %s", phrase, dial_advice(address, fd));
    return fd;
}

int session_open(struct session *session, struct event_base *base,
                 const struct session_options *options)
{
    char problem[SESSION_PROBLEM_SIZE];
    struct ssh_login login = {.log_fd = -1, .uid = geteuid(), .gid = getegid()};
    int fd = options->dial ? options->dial(options->dial_context, problem)
                           : session_dial(options, &login, problem);

    *session = (struct session){.base = base,
                                .uid = login.uid,
                                .gid = login.gid,
                                .root = P9_NOFID,
                                .least_round_trip = UINT64_MAX};
    if (fd < 0) {
        report_failure(options, "cannot connect to %s: %s", options->address.text, problem);
        return fd;
    }
    if (login.log_fd >= 0)
        session->ssh_log = ssh_log_new(base, login.log_fd);
    session->rpc = rpc_new(base, fd, &options->rpc);
    int error = handshake(session, options);
    if (error)
        session_close(session);
    return error;
}

void session_close(struct session *session)
{
    rpc_free(session->rpc);
    ssh_log_free(session->ssh_log);
    free(session->free_fids);
    *session = (struct session){.root = P9_NOFID};
}

void session_move(struct session *session, struct event_base *base,
                  const struct rpc_options *options)
{
    session->base = base;
    ssh_log_move(session->ssh_log, base);
    rpc_move(session->rpc, base, options);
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
            return; /* the number is then never reused */
        session->free_fids = grown;
        session->free_capacity = capacity;
    }
    session->free_fids[session->free_count++] = fid;
}

struct clunk {
    struct rpc_call call;
    struct session *session;
};

static void on_clunked(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct clunk *clunk = CONTAINER_OF(call, struct clunk, call);

    (void)reply;
    /* After a lost connection the session may be closed, or be a new one with its own fids. */
    if (error != -ENOTCONN)
        session_return_fid(clunk->session, call->request.fid);
    free(clunk);
}

void session_clunk(struct session *session, uint32_t fid)
{
    if (fid == P9_NOFID)
        return;
    struct clunk *clunk = malloc(sizeof *clunk);
    if (!clunk)
        return; /* the server then keeps the fid until the connection ends */
    *clunk =
        (struct clunk){{.request = {.type = P9_TCLUNK, .fid = fid}, .done = on_clunked}, session};
    rpc_submit(session->rpc, &clunk->call);
}
