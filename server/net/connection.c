#include "server/net/connection.h"

#include "proto/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define TICK (10 * MILLISECOND)
/* Little enough to be sent while it is still in the CPU's cache. */
#define CONGESTED_BYTES (256 * KIB)
/* The client's credit: with this much unsent, nothing more is read from it. */
#define MAX_UNSENT_BYTES (4 * MIB)

enum {
    CONGESTED_SEGMENTS = 256, /* each may hold a buffer, however short it is */
    REQUESTS_PER_TURN = 64,
};

void connection_log(struct connection *connection, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_limited(&connection->shard->log_limit, "%s: %s", connection->peer.text, text);
}

void connection_trace(const struct connection *connection, const char *arrow,
                      const struct p9_message *message)
{
    if (!connection->shard->server->settings->trace)
        return;
    char line[1024];
    p9_describe(message, line, sizeof line);
    log_line("#%" PRIu64 " %s %s", connection->id, arrow, line);
}

void connection_touch(struct connection *connection)
{
    if (!connection->touched)
        TAILQ_INSERT_TAIL(&connection->shard->touched, connection, touched_link);
    connection->touched = true;
}

void connection_tick_soon(struct connection *connection)
{
    struct timeval delay = clock_timeval(TICK);

    if (!evtimer_pending(connection->tick, NULL))
        evtimer_add(connection->tick, &delay);
}

void connection_end_handshake(struct connection *connection)
{
    evtimer_del(connection->deadline);
}

void connection_close(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    if (connection->readable)
        event_del(connection->readable);
    if (connection->writable)
        event_del(connection->writable);
    stream_close(&connection->stream);
    connection_touch(connection);
}

void connection_drop(struct connection *connection, const char *reason)
{
    if (!connection->closed)
        connection_log(connection, "disconnected: %s", reason);
    connection_close(connection);
}

int connection_send(struct connection *connection, const struct p9_message *reply,
                    struct buffer *owner)
{
    enum p9_placement placement = p9_place(connection->thresholds.send, reply->payload.count);
    size_t size =
        placement == P9_INLINE ? REPLY_FIXED_ROOM + reply->payload.count : REPLY_FIXED_ROOM;
    struct p9_frame frame;

    connection_touch(connection);
    if (connection->closed)
        return 0;
    if (reply->type == P9_RREADLINK)
        size += reply->target.length;
    uint8_t *room = stream_reserve(&connection->stream, size);
    if (!room || p9_encode(&frame, reply, placement, room, size) != 0)
        return -ENOMEM;
    stream_commit(&connection->stream, frame.head.iov_len);
    stream_attach(&connection->stream, frame.payload.iov_base, frame.payload.iov_len, owner);
    connection_trace(connection, "->", reply);
    return 0;
}

bool connection_is_congested(const struct connection *connection)
{
    const struct stream *stream = &connection->stream;

    return stream_unsent(stream) >= CONGESTED_BYTES ||
           stream->segment_end - stream->first_segment >= CONGESTED_SEGMENTS;
}

static bool may_take_more(struct connection *connection)
{
    const struct limits *limits = &connection->shard->server->limits;
    const struct request_table *requests = &connection->requests;

    if (requests->count == 0)
        connection->resetting = false;
    /* A client that is slow to take its replies gets less credit for requests too. */
    uint64_t max_bytes = TAILQ_EMPTY(&requests->throttled)
                             ? limits->memory
                             : MIN(limits->memory, 4 * MAX_UNSENT_BYTES);
    return !connection->closed && !connection->resetting && requests->count < limits->requests &&
           (requests->bytes < max_bytes || connection->receiving) &&
           stream_unsent(&connection->stream) < MAX_UNSENT_BYTES;
}

/* Has the payload of a large write read straight into a buffer of its own. */
static void divert_payload(struct connection *connection)
{
    const struct p9_message *head = &connection->framer.head;

    if ((head->type != P9_TWRITE && head->type != P9_TAPPEND) ||
        p9_place(connection->thresholds.receive_request, head->payload.count) == P9_INLINE)
        return;
    struct buffer *payload = buffer_get(&connection->shard->buffers, head->payload.count);
    if (!payload)
        return;
    connection->receiving = request_new(connection, payload);
    if (connection->receiving) {
        connection->expects_bulk = true;
        p9_framer_divert(&connection->framer, &connection->stream, payload->data);
    }
    buffer_release(payload);
}

/* Returns false if the next message cannot be taken now. */
static bool take_request(struct connection *connection, uint64_t now)
{
    struct stream *stream = &connection->stream;
    uint32_t msize = connection->msize ? connection->msize : P9_MSIZE_MIN;
    enum p9_framer_status status = p9_framer_next(&connection->framer, stream, msize);
    const struct p9_header header = connection->framer.header;

    if (status == P9_FRAMER_BAD_SIZE) {
        connection_drop(connection, "a message's size is below 7 or above msize; is this 9P?");
        return false;
    }
    if (status == P9_FRAMER_DIVERTED) {
        struct request *request = connection->receiving;
        connection->receiving = NULL;
        request->in = connection->framer.head;
        request_start(request, 0, now);
        return true;
    }
    if (status != P9_FRAMER_WHOLE) {
        connection->has_backlog = false;
        if (status == P9_FRAMER_HEAD)
            divert_payload(connection);
        return false;
    }
    if (header.type == P9_TVERSION && connection->requests.count > 0) {
        connection->resetting = true;
        request_cancel_all(connection);
        return false;
    }
    const uint8_t *bytes = stream_input(stream);
    bool small = header.size <= sizeof connection->receiving->copy;
    struct request *request = request_new(connection, small ? NULL : stream->input);
    if (!request) {
        connection_drop(connection, "out of memory");
        return false;
    }
    if (small)
        bytes = memcpy(request->copy, bytes, header.size);
    int error = p9_decode(&request->in, bytes, header.size);
    stream_consume(stream, header.size);
    connection->expects_bulk = false;
    request_start(request, error, now);
    return true;
}

static void take_requests(struct connection *connection)
{
    uint64_t now = clock_now();

    if (connection->receiving && !take_request(connection, now))
        return;
    for (unsigned taken = 0; taken < REQUESTS_PER_TURN; taken++) {
        if (!may_take_more(connection) || !take_request(connection, now))
            break;
    }
    stream_rest(&connection->stream);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd, (void)what;
    connection_touch(connection);
    if (connection->has_backlog)
        return;
    int error =
        stream_receive(&connection->stream, connection->expects_bulk ? P9_FRAMER_WINDOW : 0);
    if (error == -EPIPE || error == -ECONNRESET) {
        connection_close(connection);
    } else if (error && error != -EAGAIN) {
        connection_drop(connection, strerror(-error));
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
    connection_touch(connection);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    struct pollfd input = {.fd = connection->stream.input_fd, .events = POLLRDHUP};

    (void)fd, (void)what;
    request_retry_parked(connection);
    connection_touch(connection);
    if (connection->reading || connection->closed)
        return;
    /* Nothing else would notice that a client is gone whose input is not being read. */
    if (poll(&input, 1, 0) == 1)
        connection_close(connection);
    else
        connection_tick_soon(connection);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    connection_drop(context, "it did not attach in time (--handshake-timeout)");
}

static void on_drained(struct deferred_close *closes)
{
    struct connection *connection = CONTAINER_OF(closes, struct connection, closes);

    if (connection->closed)
        connection_touch(connection);
}

static void destroy(struct connection *connection)
{
    struct shard *shard = connection->shard;
    struct event *events[] = {connection->readable, connection->writable, connection->tick,
                              connection->deadline};

    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    if (connection->touched)
        TAILQ_REMOVE(&shard->touched, connection, touched_link);
    LIST_REMOVE(connection, link);
    counters_merge(&shard->ended_counters, &connection->counters);
    account_release(connection->peer.account);
    free(connection);
    shard->load--;
    eventfd_write(shard->server->ended_eventfd, 1);
}

/* Locks go at once. The connection itself goes when the last of its work has ended. */
static void wind_down(struct connection *connection)
{
    if (connection->receiving)
        request_free(connection->receiving);
    connection->receiving = NULL;
    request_cancel_all(connection);
    fid_remove_all(&connection->fids);
    if (connection->requests.count > 0)
        return;
    watcher_stop(&connection->fids.watcher, &connection->closes, &connection->shard->general_queue);
    if (connection->closes.pending > 0)
        return;
    /* This goes last, since it tells other servers that all the rest has gone. */
    if (connection->marker >= 0)
        deferred_close_fd(&connection->closes, &connection->shard->general_queue,
                          connection->marker, false);
    connection->marker = -1;
    if (connection->closes.pending == 0)
        destroy(connection);
}

static void send_replies(struct connection *connection)
{
    if (connection->closed || connection->send_blocked)
        return;
    int error = stream_flush(&connection->stream);
    connection->send_blocked = error == -EAGAIN;
    if (error && (error != -EAGAIN || event_add(connection->writable, NULL) != 0))
        connection_close(connection);
}

static void service(struct connection *connection)
{
    send_replies(connection);
    if (!connection->closed) {
        if (!connection_is_congested(connection))
            request_resume_throttled(connection);
        if (connection->has_backlog)
            take_requests(connection);
    }
    if (connection->closed) {
        wind_down(connection);
        return;
    }
    bool wants_input = may_take_more(connection);
    if (wants_input && connection->has_backlog)
        connection_touch(connection);
    if (wants_input == connection->reading)
        return;
    connection->reading = wants_input;
    if (!wants_input) {
        event_del(connection->readable);
        connection_tick_soon(connection);
    } else if (event_add(connection->readable, NULL) != 0) {
        connection_drop(connection, "out of memory");
    }
}

bool connection_service_all(struct shard *shard)
{
    /* Those that are touched again meanwhile wait for the next turn. */
    TAILQ_HEAD(, connection) due = TAILQ_HEAD_INITIALIZER(due);

    TAILQ_CONCAT(&due, &shard->touched, touched_link);
    for (struct connection *connection = TAILQ_FIRST(&due), *next; connection; connection = next) {
        next = TAILQ_NEXT(connection, touched_link);
        connection->touched = false;
        service(connection);
    }
    return !TAILQ_EMPTY(&shard->touched);
}

static void on_arrival(struct job *job)
{
    struct connection *connection = CONTAINER_OF(job, struct connection, arrival);
    struct shard *shard = connection->shard;
    struct event_base *base = shard->executor.base;
    struct timeval timeout = {.tv_sec = (time_t)shard->server->limits.handshake_seconds};

    LIST_INSERT_HEAD(&shard->connections, connection, link);
    connection->readable =
        event_new(base, connection->stream.input_fd, EV_READ | EV_PERSIST, on_readable, connection);
    connection->writable =
        event_new(base, connection->stream.output_fd, EV_WRITE, on_writable, connection);
    connection->tick = evtimer_new(base, on_tick, connection);
    connection->deadline = evtimer_new(base, on_deadline, connection);
    if (!connection->readable || !connection->writable || !connection->tick ||
        !connection->deadline)
        connection_drop(connection, "out of memory");
    else if (timeout.tv_sec > 0 && connection->peer.kind != PEER_INHERITED)
        evtimer_add(connection->deadline, &timeout);
    connection_touch(connection);
}

int connection_open(struct shard *shard, int input_fd, int output_fd, const struct peer *peer)
{
    struct server *server = shard->server;
    struct connection *connection = malloc(sizeof *connection);

    if (!connection)
        return -ENOMEM;
    *connection = (struct connection){
        .shard = shard,
        .peer = *peer,
        .id = ++server->connections_total,
        .opened_at = clock_now(),
        .marker = -1,
        .nodes = {.cache = &shard->nodes, .closes = &connection->closes},
        .lock_quota = {.max_descriptors = server->limits.open_files / 2 + 1,
                       .max_ranges = server->limits.locks},
        .closes = {.executor = &shard->executor, .drained = on_drained},
        .arrival.finish = on_arrival,
        .thresholds = p9_thresholds_for(server->settings->payload, socket_tune(output_fd)),
    };
    request_table_init(&connection->requests);
    stream_open(&connection->stream, input_fd, output_fd, &shard->buffers);
    shard->load++;
    executor_post(&shard->executor, &connection->arrival);
    return 0;
}
