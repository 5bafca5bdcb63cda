#include "server/net/connection.h"

#include "server/net/admission.h"
#include "server/net/connection_state.h"
#include "server/session/intake.h"
#include "server/session/usage.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define CLIENT_LEFT "it closed the connection"
#define HANGUP_CHECK_INTERVAL (10 * MILLISECOND)
/* Little enough to be sent while it is still in the CPU's cache. */
#define CONGESTED_BYTES (256 * KIB)
/* With this much unsent, nothing more is read from the client. */
#define MAX_UNSENT_BYTES (4 * MIB)

enum {
    CONGESTED_SEGMENTS = 256, /* each may hold a buffer, however short it is */
    REQUESTS_PER_TURN = 64,
    /* The jobs of a turn may outlast a batch, and further turns must not pile up behind them. */
    MAX_READY_JOBS = 4 * REQUESTS_PER_TURN,
};

static bool is_closed(const struct connection *connection)
{
    return connection->session->state == SESSION_CLOSED;
}

static bool wants_input(struct connection *connection)
{
    struct session *session = connection->session;
    size_t most_unsent =
        intake_is_restricted(session) ? INTAKE_HANDSHAKE_MESSAGE : MAX_UNSENT_BYTES;

    return intake_has_room(session, connection->receiving || connection->incoming > 0) &&
           stream_unsent(&connection->stream) < most_unsent && !connection->lacks_memory;
}

/* For a message of which only a part has come. Returns false if the rest must wait in the socket,
 * where on_hangup_check tries again. */
static bool claim_memory(struct connection *connection)
{
    size_t size = connection->stream.expected;

    if (size < USAGE_LARGE_BUFFER || connection->incoming > 0 || connection->receiving)
        return true;
    connection->lacks_memory = !usage_claim_buffer(connection->session, size);
    connection->incoming = connection->lacks_memory ? 0 : size;
    return !connection->lacks_memory;
}

/* Has the payload of a large write read straight into a buffer of its own. */
static void divert_payload(struct connection *connection)
{
    const struct p9_message *head = &connection->framer.head;
    struct session *session = connection->session;

    if ((head->type != P9_TWRITE && head->type != P9_TAPPEND) ||
        p9_place(connection->thresholds.receive_request, head->payload.count) == P9_INLINE)
        return;
    struct buffer *payload = buffer_get(&session->shard->buffers, head->payload.count);
    if (!payload)
        return;
    connection->receiving = request_new(&session->requests, payload);
    if (connection->receiving) {
        connection->incoming = 0;
        connection->expects_bulk = true;
        p9_framer_divert(&connection->framer, &connection->stream, payload->data);
    }
    buffer_release(payload);
}

static void take_diverted(struct connection *connection, uint64_t now)
{
    struct request *request = connection->receiving;

    connection->receiving = NULL;
    request->in = connection->framer.head;
    intake_start(request, 0, now);
}

/* Returns false if the message has to stay in the input buffer. */
static bool take_whole(struct connection *connection, uint64_t now)
{
    struct session *session = connection->session;
    struct stream *stream = &connection->stream;
    const uint8_t *bytes = stream_input(stream);
    uint32_t size = connection->framer.header.size;
    bool small = size <= SMALL_REQUEST;

    if (!intake_may_start(session, connection->framer.header.type))
        return false;
    struct request *request = request_new(&session->requests, small ? NULL : stream->input);
    if (!request) {
        session_drop(session, "out of memory");
        return false;
    }
    if (small)
        bytes = memcpy(request->copy, bytes, size);
    int error = p9_decode(&request->in, bytes, size);
    stream_consume(stream, size);
    connection->incoming = 0;
    connection->expects_bulk = false;
    intake_start(request, error, now);
    return true;
}

static const char *explain_bad_size(const struct connection *connection)
{
    uint32_t size = connection->framer.header.size;

    if (size > INTAKE_HANDSHAKE_MESSAGE && size <= connection->session->msize)
        return "it sent a message of more than 8 KiB before it had attached";
    return "a message's size is below 7 or above msize; is this 9P?";
}

/* Returns false if the next message cannot be taken now. */
static bool take_request(struct connection *connection, uint64_t now)
{
    struct session *session = connection->session;

    switch (p9_framer_next(&connection->framer, &connection->stream, intake_max_message(session))) {
    case P9_FRAMER_WHOLE:
        return take_whole(connection, now);
    case P9_FRAMER_DIVERTED:
        take_diverted(connection, now);
        return true;
    case P9_FRAMER_BAD_SIZE:
        session_drop(session, explain_bad_size(connection));
        return false;
    case P9_FRAMER_HEAD:
        if (!claim_memory(connection))
            return false;
        divert_payload(connection);
        break;
    case P9_FRAMER_WAIT:
        if (!claim_memory(connection))
            return false;
        break;
    }
    connection->has_backlog = false;
    return false;
}

static void take_requests(struct connection *connection)
{
    uint64_t now = clock_now();

    if (connection->session->flow.ready_count >= MAX_READY_JOBS)
        return;
    for (unsigned taken = 0; taken < REQUESTS_PER_TURN; taken++) {
        /* A request whose payload is arriving has passed the limits already. */
        if (!connection->receiving && !wants_input(connection))
            break;
        if (!take_request(connection, now))
            break;
    }
    stream_rest(&connection->stream);
}

static size_t receive_window(const struct connection *connection)
{
    if (connection->expects_bulk)
        return P9_FRAMER_WINDOW;
    return intake_is_restricted(connection->session) ? INTAKE_HANDSHAKE_MESSAGE : 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd, (void)what;
    session_schedule(connection->session);
    if (connection->has_backlog)
        return;
    int error = stream_receive(&connection->stream, receive_window(connection));
    if (error == -EPIPE || error == -ECONNRESET) {
        session_disconnect(connection->session, CLIENT_LEFT);
    } else if (error && error != -EAGAIN) {
        session_drop(connection->session, strerror(-error));
    } else {
        connection->has_backlog = true;
        take_requests(connection);
    }
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd, (void)what;
    connection->send_blocked = false;
    session_schedule(connection->session);
}

static void check_hangup_soon(struct connection *connection)
{
    struct timeval delay = clock_timeval(HANGUP_CHECK_INTERVAL);

    if (!evtimer_pending(connection->hangup_check, NULL))
        evtimer_add(connection->hangup_check, &delay);
}

/* While its input is not being read, nothing else would notice that a client has gone. */
static void on_hangup_check(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    struct pollfd input = {.fd = connection->stream.input_fd, .events = POLLRDHUP};

    (void)fd, (void)what;
    session_schedule(connection->session);
    if (connection->reading || is_closed(connection))
        return;
    connection->lacks_memory = false;
    if (poll(&input, 1, 0) == 1)
        session_disconnect(connection->session, CLIENT_LEFT);
    else
        check_hangup_soon(connection);
}

static void on_handshake_deadline(evutil_socket_t fd, short what, void *session)
{
    (void)fd, (void)what;
    session_drop(session, "it did not attach in time (--handshake-timeout)");
}

static void flush_output(struct connection *connection)
{
    if (is_closed(connection) || connection->send_blocked)
        return;
    int error = stream_flush(&connection->stream);
    connection->send_blocked = error == -EAGAIN;
    if (connection->send_blocked)
        error = event_add(connection->writable, NULL);
    if (error)
        session_disconnect(connection->session, error == -EPIPE ? CLIENT_LEFT : strerror(-error));
}

/* Back-pressure: the socket is read only while there is room for more requests. */
static void update_reading(struct connection *connection)
{
    bool wanted = wants_input(connection);

    if (wanted && connection->has_backlog)
        session_schedule(connection->session);
    if (wanted == connection->reading)
        return;
    connection->reading = wanted;
    if (!wanted) {
        event_del(connection->readable);
        check_hangup_soon(connection);
    } else if (event_add(connection->readable, NULL) != 0) {
        session_drop(connection->session, "out of memory");
    }
}

static void wind_down(struct connection *connection)
{
    struct event *events[] = {connection->readable, connection->writable, connection->hangup_check,
                              connection->handshake_deadline};
    struct session *session = connection->session;

    if (connection->receiving)
        request_free(connection->receiving);
    connection->receiving = NULL;
    if (!intake_wind_down(session)) {
        usage_publish(session, 0);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    shard_unschedule(session->shard, &connection->transport);
    free(connection);
    session_free(session);
}

static void service(struct transport *transport)
{
    struct connection *connection = connection_of(transport);

    flush_output(connection);
    usage_publish(connection->session, stream_unsent(&connection->stream) + connection->incoming);
    intake_resume(connection->session);
    if (!is_closed(connection) && connection->has_backlog)
        take_requests(connection);
    if (is_closed(connection))
        wind_down(connection);
    else
        update_reading(connection);
}

static int queue_reply(struct transport *transport, const struct p9_message *reply,
                       struct buffer *owner)
{
    struct connection *connection = connection_of(transport);
    enum p9_placement placement = p9_place(connection->thresholds.send, reply->payload.count);
    size_t size = REPLY_FIXED_ROOM;
    struct p9_frame frame;

    if (placement == P9_INLINE)
        size += reply->payload.count;
    if (reply->type == P9_RREADLINK)
        size += reply->target.length;
    uint8_t *room = stream_reserve(&connection->stream, size);
    if (!room || p9_encode(&frame, reply, placement, room, size) != 0)
        return -ENOMEM;
    stream_commit(&connection->stream, frame.head.iov_len);
    stream_attach(&connection->stream, frame.payload.iov_base, frame.payload.iov_len, owner);
    return 0;
}

static bool is_congested(const struct transport *transport)
{
    const struct stream *stream = &connection_of(transport)->stream;

    return stream_unsent(stream) >= CONGESTED_BYTES ||
           stream->segment_end - stream->first_segment >= CONGESTED_SEGMENTS;
}

static void end_handshake(struct transport *transport)
{
    evtimer_del(connection_of(transport)->handshake_deadline);
}

static void close_stream(struct transport *transport)
{
    struct connection *connection = connection_of(transport);

    if (connection->readable)
        event_del(connection->readable);
    if (connection->writable)
        event_del(connection->writable);
    stream_close(&connection->stream);
}

static const struct transport_ops connection_ops = {
    .send = queue_reply,
    .is_congested = is_congested,
    .end_handshake = end_handshake,
    .close = close_stream,
    .service = service,
};

static void on_start(struct job *job)
{
    struct connection *connection = CONTAINER_OF(job, struct connection, start);
    struct session *session = connection->session;
    struct event_base *base = session->shard->executor.base;
    struct timeval timeout = {.tv_sec = (time_t)session->server->limits.handshake_seconds};
    int error = session_start(session);

    connection->readable =
        event_new(base, connection->stream.input_fd, EV_READ | EV_PERSIST, on_readable, connection);
    connection->writable =
        event_new(base, connection->stream.output_fd, EV_WRITE, on_writable, connection);
    connection->hangup_check = evtimer_new(base, on_hangup_check, connection);
    connection->handshake_deadline = evtimer_new(base, on_handshake_deadline, session);
    if (error || !connection->readable || !connection->writable || !connection->hangup_check ||
        !connection->handshake_deadline)
        session_drop(session, "out of memory");
    else if (timeout.tv_sec > 0 && session->peer.kind != PEER_INHERITED)
        evtimer_add(connection->handshake_deadline, &timeout);
    session_schedule(session);
}

/* Returns a connection that has taken the descriptors and needs on_start, or NULL. */
static struct connection *connection_new(struct shard *shard, int input_fd, int output_fd,
                                         const struct peer *peer)
{
    struct connection *connection = calloc(1, sizeof *connection);

    if (!connection)
        return NULL;
    connection->session = session_new(shard, &connection->transport, peer);
    if (!connection->session) {
        free(connection);
        return NULL;
    }
    connection->transport.ops = &connection_ops;
    connection->start.finish = on_start;
    connection->thresholds =
        p9_thresholds_for(shard->server->settings->payload, socket_tune(output_fd));
    stream_open(&connection->stream, input_fd, output_fd, &shard->buffers);
    return connection;
}

static int open_on_idlest_shard(struct server *server, int input_fd, int output_fd,
                                const struct peer *peer)
{
    struct shard *idlest = server->shards;

    for (size_t i = 1; i < server->shard_count; i++) {
        if (server->shards[i].session_count < idlest->session_count)
            idlest = &server->shards[i];
    }
    struct connection *connection = connection_new(idlest, input_fd, output_fd, peer);
    if (connection)
        executor_post(&idlest->executor, &connection->start);
    return connection ? 0 : -ENOMEM;
}

void connection_accept(struct server *server, int input_fd, int output_fd, const struct peer *peer)
{
    if (admission_allows(server, peer)) {
        if (open_on_idlest_shard(server, input_fd, output_fd, peer) == 0)
            return;
        log_limited(&server->log_limit, "refused %s: out of memory", peer->text);
    }
    account_release(peer->account);
    close(input_fd);
    if (output_fd != input_fd)
        close(output_fd);
}

struct session *connection_adopt(struct shard *shard, int input_fd, int output_fd,
                                 const struct peer *peer)
{
    struct connection *connection = connection_new(shard, input_fd, output_fd, peer);

    if (!connection)
        return NULL;
    on_start(&connection->start);
    return connection->session;
}
