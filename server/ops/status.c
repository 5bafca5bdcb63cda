#include "server/ops/status.h"

#include "proto/codec.h"
#include "server/session/step.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>

#define STUCK_AFTER SECOND
/* Of the reply, for everything but the list of clients. */
#define SUMMARY_ROOM (3 * KIB)

enum {
    MAX_LISTED_STUCK = 8,
    MAX_LISTED_EXPORTS = 8,
};

struct status {
    json_t *clients;
    size_t client_bytes, omitted;
    struct counters totals;
    uint64_t operations[UINT8_MAX + 1];
};

static json_t *counters_json(const struct counters *counters)
{
    json_t *latency = json_array();

    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        json_array_append_new(latency, json_integer((json_int_t)counters->latency[i]));
    return json_pack("{sI sI sI sI sI so}", "requests", (json_int_t)counters->requests, "errors",
                     (json_int_t)counters->errors, "bytes_read", (json_int_t)counters->bytes_read,
                     "bytes_written", (json_int_t)counters->bytes_written, "latency_ns",
                     (json_int_t)counters->latency_ns, "latency", latency);
}

static json_t *stuck_json(const struct request *request, uint64_t age)
{
    const struct node *node = request->step.main.node;
    const char *name = node ? node->key->name : "";
    const char *type = p9_type_name(request->in.type);
    char escaped[LOG_ESCAPED_SIZE(P9_NAME_MAX)];

    log_escape(escaped, sizeof escaped, name, strlen(name)); /* JSON takes only UTF-8 */
    return json_pack("{ss ss sI}", "type", type ? type : "?", "name", escaped, "age_ns",
                     (json_int_t)age);
}

static json_t *exports_json(const struct session *session)
{
    const struct export *listed[MAX_LISTED_EXPORTS];
    const struct attachment *attachment;
    json_t *names = json_array();
    size_t count = 0;

    LIST_FOREACH (attachment, &session->fids.attachments, link) {
        size_t place = 0;
        while (place < count && listed[place] != attachment->export)
            place++;
        if (place < count || count == MAX_LISTED_EXPORTS)
            continue;
        const char *label = export_label(attachment->export);
        char escaped[PATH_MAX];
        log_escape(escaped, sizeof escaped, label, strlen(label));
        json_array_insert_new(names, 0, json_string(escaped)); /* the list has the newest first */
        listed[count++] = attachment->export;
    }
    return names;
}

static json_t *holdings_json(const uint64_t amounts[RESOURCE_KINDS], uint64_t buffered)
{
    uint64_t memory = amounts[RESOURCE_MEMORY] + buffered;

    return json_pack("{sI sI sI sI sI}", "connections", (json_int_t)amounts[RESOURCE_CONNECTIONS],
                     "descriptors", (json_int_t)amounts[RESOURCE_DESCRIPTORS], "memory",
                     (json_int_t)memory, "watches", (json_int_t)amounts[RESOURCE_WATCHES],
                     "instances", (json_int_t)amounts[RESOURCE_INSTANCES]);
}

static json_t *client_json(const struct session *session, uint64_t now)
{
    json_t *stuck = json_array();
    json_int_t stuck_count = 0;
    json_int_t delayed = 0;
    const struct request *request;

    for (size_t i = 0; i < TAG_BUCKETS; i++) {
        LIST_FOREACH (request, &session->requests.tags[i], tag_link) {
            uint64_t age = now - request->started;
            if (request_is_paced(request))
                delayed++;
            if (age < STUCK_AFTER || request->in.type == P9_TCHANGES || request_is_paced(request))
                continue;
            if (stuck_count < MAX_LISTED_STUCK)
                json_array_append_new(stuck, stuck_json(request, age));
            stuck_count++;
        }
    }
    return json_pack("{sI ss sb sI sI sI sI so sI so so sI so}", "id", (json_int_t)session->id,
                     "peer", session->peer.text, "dialect", session->dialect > 0, "age_ns",
                     (json_int_t)(now - session->opened_at), "fids",
                     (json_int_t)table_count(&session->fids.fids), "open_files",
                     (json_int_t)session->fids.open_files, "in_flight",
                     (json_int_t)(session->requests.count - !!session->changes_request), "counters",
                     counters_json(&session->counters), "stuck_count", stuck_count, "stuck", stuck,
                     "exports", exports_json(session), "delayed", delayed, "holds",
                     holdings_json(session->usage.counted, session->usage.buffered));
}

static bool may_see_status(const struct session *session)
{
    const struct server *server = session->server;

    /* It shows every export's clients, so every export must trust the peer. */
    for (size_t i = 0; i < server->export_count; i++) {
        if (!rules_trust(server->exports[i].rules, &session->peer, server->privilege.uid))
            return false;
    }
    return session->peer.kind == PEER_LOCAL || session->peer.kind == PEER_INHERITED;
}

static int status_prepare(struct request *request)
{
    if (!may_see_status(request->session)) {
        session_log(request->session, "refused the status: it is for trusted local users");
        return -EACCES;
    }
    session_end_handshake(request->session);
    step_set_reply_room(request, request->in.count);
    struct status *status = request->step.state = calloc(1, sizeof *status);
    if (!status)
        return -ENOMEM;
    status->clients = json_array();
    return NEXT_WORK;
}

static void status_visit(struct request *request, struct shard *shard)
{
    struct status *status = request->step.state;
    const struct session *session;
    uint64_t now = clock_now();

    counters_merge(&status->totals, &shard->ended_counters);
    for (size_t type = 0; type <= UINT8_MAX; type++)
        status->operations[type] += shard->operations[type];
    LIST_FOREACH (session, &shard->sessions, link) {
        json_t *client = client_json(session, now);
        size_t size = json_dumpb(client, NULL, 0, JSON_COMPACT) + 1;
        counters_merge(&status->totals, &session->counters);
        bool fits = client && SUMMARY_ROOM + status->client_bytes + size <= request->step.room;
        int error = fits ? json_array_append(status->clients, client) : -EMSGSIZE;
        if (!error)
            status->client_bytes += size;
        else
            status->omitted++;
        json_decref(client);
    }
}

static json_t *status_json(const struct status *status, const struct server *server)
{
    json_t *operations = json_object();
    uint64_t used[RESOURCE_KINDS];
    uint64_t limits[RESOURCE_KINDS];

    for (enum resource i = 0; i < RESOURCE_KINDS; i++) {
        used[i] = server->quota.all.used[i];
        limits[i] = quota_total(&server->quota, i);
    }
    for (unsigned type = 0; type <= UINT8_MAX; type++) {
        if (status->operations[type])
            json_object_set_new(operations, p9_type_name((uint8_t)type),
                                json_integer((json_int_t)status->operations[type]));
    }
    return json_pack("{ss sI sI so so so so sI sO}", "version", PACKAGE_VERSION, "uptime_ns",
                     (json_int_t)(clock_now() - server->started), "connections_total",
                     (json_int_t)server->sessions_total, "totals", counters_json(&status->totals),
                     "operations", operations, "holds",
                     holdings_json(used, server->quota.all.buffered), "limits",
                     holdings_json(limits, 0), "clients_omitted", (json_int_t)status->omitted,
                     "clients", status->clients);
}

static int status_finish(struct request *request, int error)
{
    struct step *step = &request->step;
    struct status *status = step->state;

    if (!error)
        error = step_allocate_reply(request);
    if (!error) {
        json_t *whole = status_json(status, request->session->server);
        size_t length = json_dumpb(whole, (char *)step->buffer->data, step->room, JSON_COMPACT);
        if (length == 0)
            error = -ENOMEM;
        else if (length > step->room)
            error = -EMSGSIZE;
        request->out.payload.count = (uint32_t)length;
        json_decref(whole);
    }
    json_decref(status->clients);
    free(status);
    return error;
}

const struct operation op_status = {
    .flags = UNCHAINED, .prepare = status_prepare, .visit = status_visit, .finish = status_finish};
