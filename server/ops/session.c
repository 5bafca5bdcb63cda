#include "server/ops/session.h"

#include "proto/convert.h"
#include "server/auth/session_marker.h"
#include "server/session/step.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/vfs.h>
#include <unistd.h>

/* How long to wait for another process to end a session. Less than a client waits for the
 * handshake. */
#define PREDECESSOR_TIMEOUT (4 * SECOND)

enum {
    /* In the last byte of a secret: the session has set a session marker. */
    SECRET_HAS_MARKER = 1,
};

static bool starts_with(struct p9_string text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static unsigned dialect_of(struct p9_string offer)
{
    if (!starts_with(offer, P9_VERSION ".ninepin."))
        return 0;
    return p9_string_is(offer, P9_DIALECT_1) ? 1 : 2;
}

/* No other request is in flight by now. */
static int version_prepare(struct request *request)
{
    static const char *const versions[] = {P9_VERSION, P9_DIALECT_1, P9_DIALECT_2};
    struct session *session = request->session;
    const struct p9_version *offer = &request->in.version;
    bool known =
        p9_string_is(offer->version, P9_VERSION) || starts_with(offer->version, P9_VERSION ".");
    uint32_t msize = MIN(offer->msize, P9_MSIZE_MAX);

    fid_remove_all(&session->fids);
    session->msize = 0;
    session->dialect = 0;
    session->features = 0;
    watcher_set_events(&session->fids.watcher, false);
    if (msize < P9_MSIZE_MIN) {
        session_log(session, "offered msize %u; the least is %d", msize, P9_MSIZE_MIN);
        return -EMSGSIZE;
    }
    if (known) {
        session->msize = msize;
        session->dialect = dialect_of(offer->version);
    } else {
        session_log(session, "offered \"%.*s\"; mount with version=9p2000.L",
                    MIN(offer->version.length, 32), offer->version.data);
    }
    request->out.version =
        (struct p9_version){msize, p9_string_of(known ? versions[session->dialect] : "unknown")};
    return NEXT_REPLY;
}

const struct operation op_version = {.flags = UNCHAINED, .prepare = version_prepare};

static int auth_prepare(struct request *request)
{
    (void)request;
    return -ENOENT; /* which diod's clients take to mean that none is needed */
}

const struct operation op_auth = {.prepare = auth_prepare};

/* The id in Rsession. Mixing in the start time keeps an id from before a restart from naming
 * somebody else's session by accident. */
static uint64_t public_id(const struct session *session)
{
    return session->server->started * UINT64_C(0x9e3779b97f4a7c15) + session->id;
}

static void describe_session(struct request *request)
{
    const struct server *server = request->session->server;
    struct p9_session *reply = &request->out.session;

    *reply = (struct p9_session){.id = public_id(request->session)};
    memcpy(reply->boot_id, server->boot_id, sizeof reply->boot_id);
    for (size_t i = 0; i < server->export_count; i++) {
        /* A reload may turn squashing on, and a session is not told again. */
        if (identity_uses_groups(&server->privilege, server->exports[i].rules) ||
            (server->settings->config_path && server->privilege.can_impersonate))
            reply->flags |= P9_SESSION_WANTS_GROUPS;
    }
}

static int session_prepare(struct request *request)
{
    uint64_t old = request->in.session.id;

    describe_session(request);
    return old && old != request->out.session.id ? NEXT_WORK : NEXT_REPLY;
}

/* step.flag: the old session has yet to wind down, so the shards must be visited again. */
static void session_visit(struct request *request, struct shard *shard)
{
    struct session *old;

    LIST_FOREACH (old, &shard->sessions, link) {
        if (public_id(old) == request->in.session.id &&
            peer_equals(&old->peer, &request->session->peer)) {
            session_disconnect(old, "a new connection takes its place");
            request->step.flag = true;
        }
    }
}

static int session_finish(struct request *request, int error)
{
    bool still_there = request->step.flag;

    request->step.flag = false;
    if (error)
        return error;
    return still_there ? NEXT_LATER : NEXT_REPLY;
}

const struct operation op_session = {.flags = UNCHAINED,
                                     .prepare = session_prepare,
                                     .visit = session_visit,
                                     .finish = session_finish};

/* Tresume first ends its predecessor among this process's sessions (visit), and then among other
 * processes (work). step.found.fd: the attached directory, opened for reading. step.flag: the
 * predecessor is still there. */

static bool is_zero(const uint8_t bytes[16])
{
    static const uint8_t zeros[16];

    return memcmp(bytes, zeros, sizeof zeros) == 0;
}

static int resume_prepare(struct request *request)
{
    struct session *session = request->session;
    struct p9_session *reply = &request->out.session;
    struct timespec now;

    if (session->dialect < 2)
        return -EOPNOTSUPP;
    if (!is_zero(session->secret))
        return -EBUSY;
    describe_session(request);
    if (getrandom(reply->secret, sizeof reply->secret, 0) != sizeof reply->secret)
        return -EIO;
    reply->secret[P9_SECRET_SIZE - 1] |= SECRET_HAS_MARKER;
    memcpy(session->secret, reply->secret, sizeof session->secret);
    clock_gettime(CLOCK_REALTIME, &now);
    reply->host_time = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
    reply->features = request->in.session.features & P9_FEATURES;
    request->step.has_visited = is_zero(request->in.session.secret);
    request->job.waits = true;
    return NEXT_WORK;
}

static void resume_visit(struct request *request, struct shard *shard)
{
    struct session *old;

    LIST_FOREACH (old, &shard->sessions, link) {
        if (memcmp(old->secret, request->in.session.secret, sizeof old->secret) == 0) {
            session_disconnect(old, "a new connection takes its place");
            request->step.flag = true;
            request->out.session.predecessor = P9_PREDECESSOR_ENDED;
        }
    }
}

/* A server under another kernel can still be writing only if the file system is a network one. */
static uint8_t predecessor_of_other_boot(int directory)
{
    struct statfs filesystem;
    bool local =
        fstatfs(directory, &filesystem) == 0 && p9_filesystem_is_local((uint32_t)filesystem.f_type);

    return local ? P9_PREDECESSOR_GONE : P9_PREDECESSOR_UNKNOWN;
}

static uint8_t end_in_other_process(struct request *request)
{
    const struct server *server = request->session->server;
    const struct p9_session *old = &request->in.session;
    struct step *step = &request->step;
    struct session_marker marker = {.byte = session_marker_byte(old->secret)};

    if (is_zero(old->secret) || is_zero(old->boot_id) || is_zero(server->boot_id))
        return P9_PREDECESSOR_UNKNOWN;
    if (memcmp(old->boot_id, server->boot_id, sizeof old->boot_id) != 0)
        return predecessor_of_other_boot(step->main.node->fd);
    if (step->found.fd < 0 || !(old->secret[P9_SECRET_SIZE - 1] & SECRET_HAS_MARKER))
        return P9_PREDECESSOR_UNKNOWN;
    int error = session_marker_find(step->found.fd, &marker);
    if (error != -EBUSY)
        return error ? P9_PREDECESSOR_UNKNOWN : P9_PREDECESSOR_GONE;
    if (marker.pid) {
        if (privsep_kill_predecessor(server->privsep, marker) == 0)
            return P9_PREDECESSOR_ENDED;
    }
    step->flag = clock_now() - request->started < PREDECESSOR_TIMEOUT;
    return P9_PREDECESSOR_UNKNOWN;
}

static int resume_work(struct request *request)
{
    const struct server *server = request->session->server;
    struct p9_session *reply = &request->out.session;
    struct step *step = &request->step;
    struct identity itself = identity_of_server(&server->privilege);
    int error = step_assume(request, &itself);

    if (error)
        return error;
    if (step->found.fd < 0)
        step->found.fd = hostfs_reopen(server->proc, step->main.node->fd, O_RDONLY);
    if (reply->predecessor == P9_PREDECESSOR_UNKNOWN)
        reply->predecessor = end_in_other_process(request);
    if (step->flag)
        return 0;
    struct session_marker own = {session_marker_byte(reply->secret),
                                 server->has_one_client ? getpid() : 0};
    if (session_marker_set(step->found.fd, own) != 0)
        reply->secret[P9_SECRET_SIZE - 1] &= (uint8_t)~SECRET_HAS_MARKER;
    return 0;
}

static int resume_finish(struct request *request, int error)
{
    struct session *session = request->session;
    const struct p9_session *reply = &request->out.session;
    struct step *step = &request->step;
    bool still_there = step->flag;

    step->flag = false;
    session->marker_fd = MAX(step->found.fd, -1);
    if (error)
        return error;
    if (still_there)
        return NEXT_LATER;
    if (!step->has_visited) {
        step->has_visited = true;
        return NEXT_WORK;
    }
    if (reply->predecessor == P9_PREDECESSOR_UNKNOWN && !is_zero(request->in.session.secret))
        session_log(session, "cannot tell whether its last connection has ended");
    memcpy(session->secret, reply->secret, sizeof session->secret);
    session->features = reply->features;
    watcher_set_events(&session->fids.watcher, session->features & P9_FEATURE_EVENTS);
    return NEXT_REPLY;
}

const struct operation op_resume = {.flags = UNCHAINED | ON_DIRECTORY,
                                    .prepare = resume_prepare,
                                    .visit = resume_visit,
                                    .work = resume_work,
                                    .finish = resume_finish};
