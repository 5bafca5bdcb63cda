/* The parts of this file, in order: sending (rpc_submit queues a request in the stream), receiving
 * (on_readable to run_callback), and the connection's life (the watchdog's timer, on_deferred,
 * which writes to the socket, and closing). */
#include "client/rpc/rpc.h"

#include "client/rpc/reply.h"
#include "client/rpc/tag_table.h"
#include "client/rpc/trace.h"
#include "common/address.h"
#include "common/base.h"
#include "common/stream.h"
#include "proto/codec.h"
#include "proto/framer.h"

#include <assert.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    READS_PER_PASS = 16, /* so that one connection does not hold up the event loop */
};

enum rpc_state {
    RPC_OPEN,
    RPC_CLOSING, /* `failure` is set; on_deferred will close the socket and fail the calls */
    RPC_CLOSED,
};

struct rpc {
    enum rpc_state state;
    char failure[128];
    bool rejected;
    struct rpc_options options;
    struct p9_thresholds thresholds;
    uint32_t msize;
    struct buffer_pool pool;
    struct stream stream;
    struct event *readable, *writable, *deferred, *timer;
    bool deferred_is_active, timer_is_armed;

    /* Each call that is not idle is in one of these three, by its state. */
    TAILQ_HEAD(, rpc_call) queued, failed;
    struct tag_table tags;
    size_t call_count;

    struct p9_framer framer;
    unsigned separate_calls; /* in flight, with a payload that will be received separately */

    struct windows windows;
    struct watchdog watchdog;
    int64_t taken_at_last_tick; /* see output_drains */
    struct rpc_call ping;
};

/* Has on_deferred run after the other callbacks of this pass of the event loop. */
static void defer(struct rpc *rpc)
{
    if (!rpc->deferred_is_active)
        event_active(rpc->deferred, 0, 0);
    rpc->deferred_is_active = true;
}

static void arm_timer(struct rpc *rpc)
{
    if (rpc->timer_is_armed || !watchdog_needs_timer(&rpc->watchdog))
        return;
    struct timeval tick = clock_timeval(rpc->watchdog.policy.tick);
    rpc->timer_is_armed = evtimer_add(rpc->timer, &tick) == 0;
}

static void abort_with_errno(struct rpc *rpc, int error)
{
    bool closed = error == -EPIPE || error == -ECONNRESET;

    rpc_abort(rpc, closed ? "the server closed the connection" : strerror(-error));
}

static bool reads_into_pages(const struct rpc_call *call)
{
    return call->pages.scatter && call->request.type == P9_TREAD;
}

/* Whether the reply's payload is to be read from the socket straight into its destination. */
static bool receives_separately(const struct rpc *rpc, const struct rpc_call *call)
{
    return (call->destination || reads_into_pages(call)) &&
           p9_place(rpc->thresholds.receive_reply, rpc_reply_payload_limit(&call->request)) ==
               P9_SEPARATE;
}

/* Sending. */

/* Only queues the message in the stream. on_deferred makes the system call. If `pages` has a
 * scatter, any payload is there. */
static int send_message(struct rpc *rpc, const struct p9_message *message,
                        struct scatter_position pages)
{
    enum p9_placement placement =
        pages.scatter ? P9_SEPARATE : p9_place(rpc->thresholds.send, message->payload.count);
    size_t size = p9_encoded_size(message, placement);
    uint8_t *room = stream_reserve(&rpc->stream, size);
    struct p9_frame frame;

    if (!room)
        return -ENOMEM;
    if (p9_encode(&frame, message, placement, room, size) != 0 ||
        size + frame.payload.iov_len > rpc->msize)
        return -EMSGSIZE;
    stream_commit(&rpc->stream, size);
    if (pages.scatter)
        stream_attach_pages(&rpc->stream, pages, frame.payload.iov_len);
    else
        stream_attach(&rpc->stream, frame.payload.iov_base, frame.payload.iov_len, NULL);
    if (rpc->options.trace)
        trace_message("->", message);
    defer(rpc);
    return 0;
}

static void fail_later(struct rpc *rpc, struct rpc_call *call, int error)
{
    rpc_call_set_state(call, RPC_CALL_FAILED);
    call->error = error;
    TAILQ_INSERT_TAIL(&rpc->failed, call, link);
    defer(rpc);
}

static void send_call(struct rpc *rpc, struct rpc_call *call)
{
    tag_table_add(&rpc->tags, call);
    call->stream_start = rpc->stream.bytes_queued;
    int error = send_message(rpc, &call->request, call->pages);
    if (error) {
        tag_table_remove(&rpc->tags, call);
        fail_later(rpc, call, error);
        return;
    }
    call->stream_end = rpc->stream.bytes_queued;
    call->mark = windows_mark(&rpc->windows, clock_now());
    rpc_call_set_state(call, RPC_CALL_IN_FLIGHT);
    if (receives_separately(rpc, call))
        rpc->separate_calls++;
    watchdog_note_request(&rpc->watchdog, call->request.type);
    arm_timer(rpc);
}

static void send_queued(struct rpc *rpc)
{
    while (!TAILQ_EMPTY(&rpc->queued) && !tag_table_is_full(&rpc->tags) && rpc->state == RPC_OPEN) {
        struct rpc_call *call = TAILQ_FIRST(&rpc->queued);
        TAILQ_REMOVE(&rpc->queued, call, link);
        send_call(rpc, call);
    }
}

void rpc_submit(struct rpc *rpc, struct rpc_call *call)
{
    assert(call->state == RPC_CALL_IDLE);
    call->sent = false;
    rpc->call_count++;
    if (rpc->state != RPC_OPEN) {
        fail_later(rpc, call, -ENOTCONN);
    } else if (TAILQ_EMPTY(&rpc->queued) && !tag_table_is_full(&rpc->tags)) {
        send_call(rpc, call);
    } else {
        rpc_call_set_state(call, RPC_CALL_QUEUED);
        TAILQ_INSERT_TAIL(&rpc->queued, call, link);
    }
}

void rpc_cancel(struct rpc *rpc, struct rpc_call *call)
{
    uint16_t tag = call->request.tag;

    assert(call->state != RPC_CALL_IDLE);
    if (call->state == RPC_CALL_QUEUED) {
        TAILQ_REMOVE(&rpc->queued, call, link);
        fail_later(rpc, call, -EINTR);
    } else if (call->state == RPC_CALL_IN_FLIGHT && rpc->state == RPC_OPEN &&
               tag_table_can_flush(&rpc->tags, tag)) {
        struct p9_message flush = tag_table_flush_request(tag);
        if (send_message(rpc, &flush, (struct scatter_position){0}) == 0)
            tag_table_begin_flush(&rpc->tags, tag);
    }
}

/* Receiving. */

/* Every call ends here. */
static void run_callback(struct rpc *rpc, struct rpc_call *call, int error,
                         const struct p9_message *reply)
{
    rpc_call_set_state(call, RPC_CALL_IDLE);
    rpc->call_count--;
    call->done(call, error, reply);
}

/* Ends a call that the server has answered, by its reply or by Rflush. */
static void complete(struct rpc *rpc, struct rpc_call *call, int error,
                     const struct p9_message *reply)
{
    tag_table_remove(&rpc->tags, call);
    send_queued(rpc);
    if (receives_separately(rpc, call))
        rpc->separate_calls--;
    watchdog_note_reply(&rpc->watchdog, call->request.type);
    call->sent = true;
    run_callback(rpc, call, error, reply);
}

/* A call must not end before this is true: the stream borrows its payload, which the callback may
 * free. */
static bool is_fully_sent(const struct rpc *rpc, const struct rpc_call *call)
{
    return call->stream_end <= rpc->stream.bytes_sent;
}

/* Returns NULL, or what is wrong with `reply` as the answer to `call`. */
static const char *check_reply(const struct rpc *rpc, const struct rpc_call *call,
                               const struct p9_message *reply)
{
    if (!is_fully_sent(rpc, call))
        return "the server answered a request before it had been sent";
    return rpc_reply_check(&call->request, reply);
}

/* Returns whether the reply was the answer to a Tflush of rpc_cancel. */
static bool deliver_flush(struct rpc *rpc, const struct p9_message *reply)
{
    int tag = tag_table_find_flushed(&rpc->tags, reply->tag);

    if (tag < 0)
        return false;
    struct rpc_call *call = tag_table_find(&rpc->tags, (uint16_t)tag);
    if (call && !is_fully_sent(rpc, call))
        return false;
    tag_table_end_flush(&rpc->tags, (uint16_t)tag);
    if (call)
        complete(rpc, call, -EINTR, NULL);
    else /* the call's own reply came first */
        send_queued(rpc);
    return true;
}

/* Copies a payload to the call's destination, if it has one, unless it was diverted there. */
static void store_payload(const struct rpc_call *call, struct p9_payload *payload)
{
    if (reads_into_pages(call)) {
        if (payload->data)
            scatter_write(call->pages, payload->data, payload->count);
        payload->data = NULL;
    } else if (call->destination && payload->data != call->destination) {
        if (payload->count > 0)
            memcpy(call->destination, payload->data, payload->count);
        payload->data = call->destination;
    }
}

static void measure(struct rpc *rpc, const struct rpc_call *call, const struct p9_message *reply)
{
    uint64_t now = clock_now();

    windows_note_reply(&rpc->windows, &call->mark, now);
    if (reply->type == P9_RREAD)
        windows_note_data(&rpc->windows, WINDOW_READS, reply->payload.count, &call->mark, now);
    else if (reply->type == P9_RWRITE || reply->type == P9_RAPPEND)
        windows_note_data(&rpc->windows, WINDOW_WRITES, call->request.payload.count, &call->mark,
                          now);
    else if (call->chained_data > 0)
        windows_note_data(&rpc->windows, WINDOW_WRITES, call->chained_data, &call->mark, now);
}

static void deliver(struct rpc *rpc, struct p9_message *reply)
{
    if (rpc->options.trace)
        trace_message("<-", reply);
    struct rpc_call *call = tag_table_find(&rpc->tags, reply->tag);
    if (!call) {
        if (!deliver_flush(rpc, reply))
            rpc_reject(rpc, "the server answered a request that was not made");
        return;
    }
    const char *fault = check_reply(rpc, call, reply);
    if (fault) {
        rpc_reject(rpc, fault);
    } else if (reply->type == P9_RLERROR) {
        complete(rpc, call, rpc_reply_error(reply), NULL);
    } else {
        measure(rpc, call, reply);
        store_payload(call, &reply->payload);
        complete(rpc, call, 0, reply);
    }
}

/* The fixed part of a reply has arrived, but not all of its payload. The rest goes straight to the
 * caller only if the fixed part shows it to be the data that was asked for. */
static void divert_payload(struct rpc *rpc)
{
    const struct p9_message *head = &rpc->framer.head;
    const struct rpc_call *call = tag_table_find(&rpc->tags, head->tag);

    if (!call || !receives_separately(rpc, call) || check_reply(rpc, call, head) != NULL)
        return;
    if (reads_into_pages(call))
        p9_framer_divert_pages(&rpc->framer, &rpc->stream, call->pages);
    else
        p9_framer_divert(&rpc->framer, &rpc->stream, call->destination);
}

/* Delivers the next reply, if all of it has arrived. Returns whether to look for another. */
static bool take_reply(struct rpc *rpc)
{
    struct stream *stream = &rpc->stream;
    struct p9_message reply;

    switch (p9_framer_next(&rpc->framer, stream, rpc->msize)) {
    case P9_FRAMER_WAIT:
        return false;
    case P9_FRAMER_HEAD:
        divert_payload(rpc);
        return false;
    case P9_FRAMER_DIVERTED:
        deliver(rpc, &rpc->framer.head);
        return true;
    case P9_FRAMER_WHOLE:
        if (p9_decode(&reply, stream_input(stream), rpc->framer.header.size) != 0)
            break;
        stream_consume(stream, rpc->framer.header.size);
        deliver(rpc, &reply);
        return true;
    case P9_FRAMER_BAD_SIZE:
        break;
    }
    rpc_reject(rpc, "the server sent something that is not 9P2000.L");
    return false;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)what;
    watchdog_note_input(&rpc->watchdog);
    for (unsigned i = 0; i < READS_PER_PASS && rpc->state == RPC_OPEN; i++) {
        int error = stream_receive(&rpc->stream, rpc->separate_calls ? P9_FRAMER_WINDOW : 0);
        if (error && error != -EAGAIN)
            abort_with_errno(rpc, error);
        if (error)
            break;
        for (bool more = true; more && rpc->state == RPC_OPEN;)
            more = take_reply(rpc);
        /* Another read is worth its system call only if the rest of a message is on its way. */
        if (!p9_framer_is_mid_message(&rpc->framer, &rpc->stream))
            break;
    }
    if (rpc->options.quick_acks && rpc->watchdog.owed_replies > 0)
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

/* The connection's life. */

static void on_ping_reply(struct rpc_call *call, int error, const struct p9_message *reply)
{
    (void)call, (void)error, (void)reply;
}

/* Whether output is backed up, but the peer has taken some since the last call. On a slow link the
 * socket's own buffer takes minutes to drain, so what is still in it does not count as taken. */
static bool output_drains(struct rpc *rpc)
{
    int in_socket = 0;

    ioctl(rpc->stream.output_fd, SIOCOUTQ, &in_socket);
    /* Negative at first on a unix socket, whose count includes the kernel's overhead. */
    int64_t taken = (int64_t)rpc->stream.bytes_sent - in_socket;
    bool has_advanced = taken > rpc->taken_at_last_tick;
    rpc->taken_at_last_tick = taken;
    return has_advanced && (in_socket > 0 || stream_unsent(&rpc->stream) > 0);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)fd, (void)what;
    rpc->timer_is_armed = false;
    enum watchdog_action action = watchdog_tick(&rpc->watchdog, output_drains(rpc));
    if (action == WATCHDOG_GIVE_UP) {
        rpc_abort(rpc, rpc->watchdog.policy.reason);
    } else if (action == WATCHDOG_PING && rpc->ping.state == RPC_CALL_IDLE) {
        /* A server answers Tflush without touching a file, so even with a hung disk. */
        rpc->ping = (struct rpc_call){.request = {.type = P9_TFLUSH, .oldtag = TAG_NEVER_USED},
                                      .done = on_ping_reply};
        rpc_submit(rpc, &rpc->ping);
    }
    arm_timer(rpc);
}

static void close_connection(struct rpc *rpc)
{
    uint64_t bytes_sent = rpc->stream.bytes_sent;

    assert(rpc->state == RPC_CLOSING);
    rpc->state = RPC_CLOSED;
    event_del(rpc->readable);
    event_del(rpc->writable);
    event_del(rpc->timer);
    stream_close(&rpc->stream);
    if (rpc->options.lost)
        rpc->options.lost(rpc->options.context, rpc->failure);
    for (size_t i = 0; i < TAG_TABLE_SIZE; i++) {
        struct rpc_call *call = rpc->tags.slots[i].call;
        if (!call)
            continue;
        tag_table_remove(&rpc->tags, call);
        call->sent = call->stream_start < bytes_sent;
        fail_later(rpc, call, -ENOTCONN);
    }
    while (!TAILQ_EMPTY(&rpc->queued)) {
        struct rpc_call *call = TAILQ_FIRST(&rpc->queued);
        TAILQ_REMOVE(&rpc->queued, call, link);
        fail_later(rpc, call, -ENOTCONN);
    }
}

/* Does what must not happen inside a caller's function: closing, and the callbacks of failures. */
static void handle_failures(struct rpc *rpc)
{
    if (rpc->state == RPC_CLOSING)
        close_connection(rpc);
    while (!TAILQ_EMPTY(&rpc->failed)) {
        struct rpc_call *call = TAILQ_FIRST(&rpc->failed);
        TAILQ_REMOVE(&rpc->failed, call, link);
        run_callback(rpc, call, call->error, NULL);
    }
}

/* Runs after defer(), and when a full socket has room again. */
static void on_deferred(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)fd, (void)what;
    rpc->deferred_is_active = false;
    if (rpc->state == RPC_OPEN) {
        int error = stream_flush(&rpc->stream);
        if (error == -EAGAIN)
            event_add(rpc->writable, NULL);
        else if (error)
            abort_with_errno(rpc, error);
    }
    handle_failures(rpc);
}

void rpc_abort(struct rpc *rpc, const char *reason)
{
    if (rpc->state == RPC_OPEN) {
        rpc->state = RPC_CLOSING;
        snprintf(rpc->failure, sizeof rpc->failure, "%s", reason);
    }
    defer(rpc);
}

void rpc_reject(struct rpc *rpc, const char *reason)
{
    rpc->rejected = true;
    rpc_abort(rpc, reason);
}

static void destroy(struct rpc *rpc)
{
    struct event *events[] = {rpc->readable, rpc->writable, rpc->deferred, rpc->timer};

    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    stream_close(&rpc->stream);
    buffer_pool_empty(&rpc->pool);
    free(rpc);
}

struct rpc *rpc_new(struct event_base *base, int fd, const struct rpc_options *options)
{
    struct rpc *rpc = calloc(1, sizeof *rpc);

    if (!rpc) {
        close(fd);
        return NULL;
    }
    rpc->options = *options;
    rpc->watchdog.policy = watchdog_ping_policy(options->timeout);
    rpc->thresholds = p9_thresholds_for(options->payload, socket_tune(fd));
    rpc->msize = P9_MSIZE_MAX;
    tag_table_init(&rpc->tags);
    windows_init(&rpc->windows);
    TAILQ_INIT(&rpc->queued);
    TAILQ_INIT(&rpc->failed);
    stream_open(&rpc->stream, fd, fd, &rpc->pool);
    rpc->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, rpc);
    rpc->writable = event_new(base, fd, EV_WRITE, on_deferred, rpc);
    rpc->deferred = event_new(base, -1, 0, on_deferred, rpc);
    rpc->timer = evtimer_new(base, on_timer, rpc);
    int error = -ENOMEM;
    if (rpc->readable && rpc->writable && rpc->deferred && rpc->timer)
        error = event_add(rpc->readable, NULL);
    if (error) {
        destroy(rpc);
        return NULL;
    }
    return rpc;
}

void rpc_free(struct rpc *rpc)
{
    if (!rpc)
        return;
    rpc->options.lost = NULL;
    rpc_abort(rpc, "the connection was closed");
    handle_failures(rpc);
    assert(rpc_is_idle(rpc));
    destroy(rpc);
}

void rpc_move(struct rpc *rpc, struct event_base *base, const struct rpc_options *options)
{
    struct event *events[] = {rpc->readable, rpc->writable, rpc->deferred, rpc->timer};

    assert(rpc_is_idle(rpc));
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        event_del(events[i]);
        event_base_set(base, events[i]);
    }
    rpc->options = *options;
    rpc->watchdog.policy = watchdog_ping_policy(options->timeout);
    rpc->deferred_is_active = rpc->timer_is_armed = false;
    /* While no reply is owed the watchdog rests, and only TCP can notice that the peer has gone. */
    if (options->timeout) {
        int seconds = (int)MAX(1, options->timeout / SECOND);
        socket_keep_alive(rpc->stream.input_fd, seconds, MAX(1, seconds / WATCHDOG_PING_TICKS),
                          WATCHDOG_PING_TICKS);
    }
    if (event_add(rpc->readable, NULL) != 0)
        rpc_abort(rpc, strerror(ENOMEM));
}

void rpc_set_msize(struct rpc *rpc, uint32_t msize)
{
    rpc->msize = msize;
}

void rpc_set_watchdog(struct rpc *rpc, const struct watchdog_policy *policy)
{
    assert(rpc_is_idle(rpc));
    rpc->watchdog.policy = *policy;
}

struct event_base *rpc_base(const struct rpc *rpc)
{
    return event_get_base(rpc->deferred);
}

bool rpc_is_idle(const struct rpc *rpc)
{
    return rpc->call_count == 0;
}

bool rpc_was_rejected(const struct rpc *rpc)
{
    return rpc->rejected;
}

const char *rpc_failure(const struct rpc *rpc)
{
    return rpc->state == RPC_OPEN ? NULL : rpc->failure;
}

size_t rpc_window(const struct rpc *rpc, enum window_direction direction)
{
    return windows_size(&rpc->windows, direction);
}

uint64_t rpc_silence(const struct rpc *rpc)
{
    return watchdog_silence(&rpc->watchdog);
}
