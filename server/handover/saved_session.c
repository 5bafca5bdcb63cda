#include "server/handover/saved_session.h"

#include "server/handover/saved_connection.h"

#include <errno.h>

enum session_field {
    SESSION_CONNECTION = 1,
    SESSION_PEER = 2,
    SESSION_SHARD = 3,
    SESSION_ID = 4,
    SESSION_OPENED_AT = 5, /* like all times, by CLOCK_MONOTONIC */
    SESSION_MSIZE = 6,
    SESSION_DIALECT = 7,
    SESSION_FEATURES = 8,
    SESSION_SECRET = 9,
    SESSION_MARKER = 10,
    SESSION_COUNTERS = 11,
    SESSION_WARNED_OF_LIMIT = 12,
    SESSION_FIDS = 13,
    SESSION_REQUESTS = 14,
    SESSION_IS_ADMITTED = 15,
};

enum peer_field {
    PEER_KIND = 1,
    PEER_UID = 2,
    PEER_ACCOUNT = 3,
    PEER_ADDRESS = 4,
    PEER_CID = 5,
    PEER_TEXT = 6,
};

enum counters_field {
    COUNTERS_REQUESTS = 1,
    COUNTERS_ERRORS = 2,
    COUNTERS_BYTES_READ = 3,
    COUNTERS_BYTES_WRITTEN = 4,
    COUNTERS_LATENCY_NS = 5,
    COUNTERS_LATENCY = 6,
};

void saved_counters_write(struct state *state, unsigned field, const struct counters *counters)
{
    size_t start = state_begin(state, field);

    state_put(state, COUNTERS_REQUESTS, counters->requests);
    state_put(state, COUNTERS_ERRORS, counters->errors);
    state_put(state, COUNTERS_BYTES_READ, counters->bytes_read);
    state_put(state, COUNTERS_BYTES_WRITTEN, counters->bytes_written);
    state_put(state, COUNTERS_LATENCY_NS, counters->latency_ns);
    state_put_numbers(state, COUNTERS_LATENCY, counters->latency, LATENCY_BUCKETS);
    state_end(state, start);
}

void saved_counters_read(const struct record *parent, unsigned field, struct counters *total)
{
    struct record saved;

    record_open(&saved, parent, field);
    total->requests += record_get(&saved, COUNTERS_REQUESTS);
    total->errors += record_get(&saved, COUNTERS_ERRORS);
    total->bytes_read += record_get(&saved, COUNTERS_BYTES_READ);
    total->bytes_written += record_get(&saved, COUNTERS_BYTES_WRITTEN);
    total->latency_ns += record_get(&saved, COUNTERS_LATENCY_NS);
    record_add_numbers(&saved, COUNTERS_LATENCY, total->latency, LATENCY_BUCKETS);
}

static void write_peer(struct state *state, const struct peer *peer)
{
    size_t start = state_begin(state, SESSION_PEER);

    state_put(state, PEER_KIND, (uint64_t)peer->kind + 1); /* so that none is not PEER_INHERITED */
    state_put(state, PEER_UID, peer->uid);
    account_save(state, PEER_ACCOUNT, peer->account);
    state_put_bytes(state, PEER_ADDRESS, &peer->address, sizeof peer->address);
    state_put(state, PEER_CID, peer->cid);
    state_put_text(state, PEER_TEXT, peer->text);
    state_end(state, start);
}

static struct peer read_peer(const struct record *item)
{
    struct peer peer = {0};
    struct record saved;

    record_open(&saved, item, SESSION_PEER);
    uint64_t kind = record_get(&saved, PEER_KIND) - 1;
    if (kind <= PEER_VSOCK)
        peer.kind = (enum peer_kind)kind;
    else
        state_fail(item->state, -EBADMSG);
    peer.uid = (uid_t)record_get(&saved, PEER_UID);
    peer.account = account_restore(&saved, PEER_ACCOUNT);
    record_copy(&saved, PEER_ADDRESS, &peer.address, sizeof peer.address);
    peer.cid = (uint32_t)record_get(&saved, PEER_CID);
    record_copy_text(&saved, PEER_TEXT, peer.text, sizeof peer.text);
    return peer;
}

bool saved_session_write(struct state *state, struct session *session)
{
    const size_t size_before = state->size;
    const size_t fds_before = state->fd_count;
    size_t item = state_begin_item(state);

    saved_connection_write(state, SESSION_CONNECTION, session);
    write_peer(state, &session->peer);
    state_put(state, SESSION_SHARD, (uint64_t)(session->shard - session->server->shards));
    state_put(state, SESSION_ID, session->id);
    state_put(state, SESSION_OPENED_AT, session->opened_at);
    state_put(state, SESSION_MSIZE, session->msize);
    state_put(state, SESSION_DIALECT, session->dialect);
    state_put(state, SESSION_FEATURES, session->features);
    state_put_bytes(state, SESSION_SECRET, session->secret, sizeof session->secret);
    state_put_fd(state, SESSION_MARKER, session->marker_fd);
    saved_counters_write(state, SESSION_COUNTERS, &session->counters);
    state_put(state, SESSION_WARNED_OF_LIMIT, session->warned_of_limit);
    state_put(state, SESSION_IS_ADMITTED, session->is_admitted);
    saved_requests_write(state, SESSION_REQUESTS, session);
    int error = saved_fids_write(state, SESSION_FIDS, session);
    state_end(state, item);
    if (error) {
        state->size = size_before;
        state->fd_count = fds_before;
    }
    return !error;
}

static void read_agreement(struct session *session, const struct record *item)
{
    uint64_t msize = record_get(item, SESSION_MSIZE);
    uint64_t dialect = record_get(item, SESSION_DIALECT);

    session->features = record_get(item, SESSION_FEATURES);
    /* The client has been promised these, so a release that lacks one cannot take over. */
    if (msize > P9_MSIZE_MAX || dialect > 2 || session->features & ~(uint64_t)P9_FEATURES)
        state_fail(item->state, -EPROTONOSUPPORT);
    if (msize > 0 && msize < P9_MSIZE_MIN)
        state_fail(item->state, -EBADMSG);
    session->msize = (uint32_t)msize;
    session->dialect = (unsigned)dialect;
    record_copy(item, SESSION_SECRET, session->secret, sizeof session->secret);
    session->marker_fd = record_take_fd(item, SESSION_MARKER);
    if (record_get(item, SESSION_IS_ADMITTED))
        session_end_handshake(session);
}

void saved_session_read(struct arrival *arrival, const struct record *item, struct server *server,
                        const struct state_index *matches)
{
    struct shard *shard = &server->shards[record_get(item, SESSION_SHARD) % server->shard_count];
    struct peer peer = read_peer(item);
    struct session *session = saved_connection_read(item, SESSION_CONNECTION, shard, &peer);

    if (!session) {
        account_release(peer.account);
        return;
    }
    arrival->session = session;
    session_set_foreign(session, true);
    if (session->state == SESSION_CLOSED) {
        state_fail(item->state, -ENOMEM);
        return;
    }
    server->sessions_total--; /* session_new has counted it again */
    session->id = record_get(item, SESSION_ID);
    session->opened_at = record_get(item, SESSION_OPENED_AT);
    session->warned_of_limit = record_get(item, SESSION_WARNED_OF_LIMIT);
    saved_counters_read(item, SESSION_COUNTERS, &session->counters);
    read_agreement(session, item);
    saved_fids_read(item, SESSION_FIDS, session, matches, &arrival->chores);
    saved_requests_read(item, SESSION_REQUESTS, session, &arrival->requests);
}

void saved_session_settle(struct arrival *arrival, bool is_committed)
{
    struct session *session = arrival->session;

    session_set_foreign(session, !is_committed);
    saved_fids_settle(session, &arrival->chores, is_committed);
    saved_requests_settle(&arrival->requests, is_committed);
    if (is_committed)
        return;
    fid_remove_all(&session->fids); /* at once, since some may lead to no export */
    session_let_go(session);
}
