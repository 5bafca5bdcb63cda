/* Tversion, Tauth and Tsession. */
#include "server/operation.h"
#include "server/step.h"

static bool starts_with(struct p9_string text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* No other request is in flight by now. */
static int version_prepare(struct request *request)
{
    struct connection *connection = request->connection;
    const struct p9_version *offer = &request->in.version;
    bool known =
        p9_string_is(offer->version, P9_VERSION) || starts_with(offer->version, P9_VERSION ".");
    uint32_t msize = MIN(offer->msize, P9_MSIZE_MAX);

    fid_unlist_all(&connection->fids);
    connection->msize = 0;
    connection->dialect = false;
    if (msize < P9_MSIZE_MIN) {
        connection_log(connection, "offered msize %u; the least is %d", msize, P9_MSIZE_MIN);
        return -EMSGSIZE;
    }
    if (known) {
        connection->msize = msize;
        connection->dialect = starts_with(offer->version, P9_VERSION ".ninepin.");
    } else {
        connection_log(connection, "offered \"%.*s\"; mount with version=9p2000.L",
                       MIN(offer->version.length, 32), offer->version.data);
    }
    request->out.version = (struct p9_version){msize, p9_string_of(connection->dialect ? P9_DIALECT
                                                                   : known             ? P9_VERSION
                                                                           : "unknown")};
    return NEXT_REPLY;
}

const struct operation op_version = {.flags = UNCHAINED, .prepare = version_prepare};

static int auth_prepare(struct request *request)
{
    (void)request;
    return -ENOENT; /* which diod's clients take to mean that none is needed */
}

const struct operation op_auth = {.prepare = auth_prepare};

/* The start time keeps a client from naming, after a restart, somebody's connection by accident. */
static uint64_t session_id(const struct connection *connection)
{
    return connection->shard->server->started * UINT64_C(0x9e3779b97f4a7c15) + connection->id;
}

static int session_prepare(struct request *request)
{
    const struct server *server = request->connection->shard->server;
    struct p9_session *session = &request->out.session;

    *session = (struct p9_session){.id = session_id(request->connection)};
    memcpy(session->boot_id, server->boot_id, sizeof session->boot_id);
    for (size_t i = 0; i < server->export_count; i++) {
        /* A reload may turn squashing on, and a session is not told again. */
        if (identity_uses_groups(&server->privilege, server->exports[i].rules) ||
            (server->settings->config_path && server->privilege.can_impersonate))
            session->flags |= P9_SESSION_WANTS_GROUPS;
    }
    return request->in.session.id && request->in.session.id != session->id ? NEXT_WORK : NEXT_REPLY;
}

static void session_visit(struct request *request, struct shard *shard)
{
    struct connection *old;

    LIST_FOREACH (old, &shard->connections, link) {
        if (session_id(old) == request->in.session.id &&
            peer_equals(&old->peer, &request->connection->peer)) {
            connection_close(old);
            request->step.flag = true;
        }
    }
}

static int session_finish(struct request *request, int error)
{
    bool lingers = request->step.flag;

    request->step.flag = false;
    return error ? error : lingers ? NEXT_LATER : NEXT_REPLY;
}

const struct operation op_session = {.flags = UNCHAINED,
                                     .prepare = session_prepare,
                                     .visit = session_visit,
                                     .finish = session_finish};
