#include "server/ops/admin.h"

#include "proto/codec.h"
#include "server/session/step.h"

#include <inttypes.h>

/* How long Tdisconnect waits for the client's files and locks to go. Work that hangs keeps them. */
#define WIND_DOWN_TIMEOUT SECOND

/* Encodes the exports that the peer may attach. With a NULL buffer it only adds up their size. */
static size_t list_exports(const struct session *session, uint8_t *buffer, size_t room)
{
    const struct server *server = session->server;
    size_t used = 0;

    for (size_t i = 0; i < server->export_count; i++) {
        const struct export *export = &server->exports[i];
        const struct rules *rules = export->rules;
        struct p9_export record = {.flags = rules->read_only ? P9_EXPORT_READ_ONLY : 0,
                                   .aname = p9_string_of(export_label(export))};
        if (export->is_removed || export->root.fd < 0 ||
            identity_admission(&server->privilege, rules, &session->peer) == ADMIT_NEVER)
            continue;
        used += buffer ? p9_encode_export(&record, buffer + used, room - used)
                       : (size_t)P9_EXPORT_SIZE + record.aname.length;
    }
    return used;
}

static int exports_prepare(struct request *request)
{
    struct step *step = &request->step;
    /* The buffer is no larger than needed, since any peer may ask. */
    size_t size = list_exports(request->session, NULL, 0);

    step_set_reply_room(request, (uint32_t)MIN(size, request->in.count));
    if (size > step->room)
        return -EMSGSIZE;
    int error = step_allocate_reply(request);
    if (error)
        return error;
    request->out.payload.count =
        (uint32_t)list_exports(request->session, step->buffer->data, step->room);
    return NEXT_REPLY;
}

const struct operation op_exports = {.flags = UNCHAINED, .prepare = exports_prepare};

/* step.progress: the client has been found. step.flag: it has yet to wind down. */
static int disconnect_prepare(struct request *request)
{
    struct session *session = request->session;
    const struct peer *peer = &session->peer;

    /* Those who could as well kill the server. --allow gives access to files, and not this. */
    if (peer->kind != PEER_LOCAL ||
        (peer->uid != 0 && peer->uid != session->server->privilege.uid)) {
        session_log(session,
                    "refused to disconnect a client: that is for root and the server's user");
        return -EACCES;
    }
    return request->in.session.id == session->id ? -ESRCH : NEXT_WORK;
}

static void disconnect_visit(struct request *request, struct shard *shard)
{
    struct session *client;

    LIST_FOREACH (client, &shard->sessions, link) {
        if (client->id != request->in.session.id)
            continue;
        if (client->state != SESSION_CLOSED)
            log_line("%s: client %" PRIu64 " disconnected: ended by %s", client->peer.text,
                     client->id, request->session->peer.text);
        session_close(client);
        request->step.progress = request->step.flag = true;
    }
}

static int disconnect_finish(struct request *request, int error)
{
    bool still_there = request->step.flag;

    request->step.flag = false;
    if (error)
        return error;
    if (still_there)
        return clock_now() - request->started < WIND_DOWN_TIMEOUT ? NEXT_LATER : -EBUSY;
    return request->step.progress ? NEXT_REPLY : -ESRCH;
}

const struct operation op_disconnect = {.flags = UNCHAINED,
                                        .prepare = disconnect_prepare,
                                        .visit = disconnect_visit,
                                        .finish = disconnect_finish};
