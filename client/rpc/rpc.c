#include "client/rpc/rpc.h"

#include "client/rpc/rpc_state.h"
#include "common/address.h"
#include "common/base.h"
#include "common/log.h"
#include "proto/codec.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SILENT_TICKS = 4, /* of the watchdog, in options.timeout */
    UNUSED_TAG = 2 * SLOTS,
};

static void defer(struct rpc *rpc)
{
    if (!rpc->deferred_due)
        event_active(rpc->deferred, 0, 0);
    rpc->deferred_due = true;
}

void rpc_abort(struct rpc *rpc, const char *reason)
{
    if (!rpc->failure[0])
        snprintf(rpc->failure, sizeof rpc->failure, "%s", reason);
    defer(rpc);
}

void rpc_reject(struct rpc *rpc, const char *reason)
{
    rpc->rejected = true;
    rpc_abort(rpc, reason);
}

bool rpc_was_rejected(const struct rpc *rpc)
{
    return rpc->rejected;
}

const char *rpc_failure(const struct rpc *rpc)
{
    return rpc->failure[0] ? rpc->failure : NULL;
}

uint64_t rpc_silence(const struct rpc *rpc)
{
    return rpc->due_calls > 0 ? clock_now() - rpc->silent_since : 0;
}

void rpc_trace(const struct rpc *rpc, const char *arrow, const struct p9_message *message)
{
    char line[1024];

    if (!rpc->options.trace)
        return;
    p9_describe(message, line, sizeof line);
    log_line("%s %s", arrow, line);
    if (message->type != P9_TCHAIN && message->type != P9_RCHAIN)
        return;
    struct p9_message step;
    for (struct p9_payload rest = message->payload; p9_decode_step(&step, &rest) == 0;) {
        p9_describe(&step, line, sizeof line);
        log_line("%s   %s", arrow, line);
    }
}

static int send_message(struct rpc *rpc, const struct p9_message *message)
{
    enum p9_placement placement = p9_place(rpc->thresholds.send, message->payload.count);
    size_t size = p9_encoded_size(message, placement);
    uint8_t *room = stream_reserve(&rpc->stream, size);
    struct p9_frame frame;

    if (!room)
        return -ENOMEM;
    if (p9_encode(&frame, message, placement, room, size) != 0 ||
        size + frame.payload.iov_len > rpc->msize)
        return -EMSGSIZE;
    stream_commit(&rpc->stream, size);
    stream_attach(&rpc->stream, frame.payload.iov_base, frame.payload.iov_len, NULL);
    rpc_trace(rpc, "->", message);
    defer(rpc);
    return 0;
}

static void fail_later(struct rpc *rpc, struct rpc_call *call, int error)
{
    call->early_error = error;
    TAILQ_INSERT_TAIL(&rpc->failed, call, link);
    defer(rpc);
}

static void watch_for_silence(struct rpc *rpc)
{
    struct timeval tick = clock_timeval(rpc->options.timeout / SILENT_TICKS);

    if (!rpc->watching && rpc->due_calls > 0 && rpc->options.timeout)
        rpc->watching = evtimer_add(rpc->watchdog, &tick) == 0;
}

/* There must be a free slot. */
static void send_call(struct rpc *rpc, struct rpc_call *call)
{
    bool is_version = call->request.type == P9_TVERSION;
    uint16_t slot = is_version ? VERSION_SLOT : rpc->free_slots[rpc->free_count - 1];

    call->request.tag = is_version ? P9_NOTAG : slot;
    call->stream_start = rpc->stream.bytes_queued;
    int error = send_message(rpc, &call->request);
    if (error) {
        fail_later(rpc, call, error);
        return;
    }
    call->stream_end = rpc->stream.bytes_queued;
    rpc->free_count -= !is_version;
    rpc->slots[slot].call = call;
    rpc->separate_calls += rpc_receives_separately(rpc, call);
    if (rpc->due_calls == 0)
        rpc->silent_since = clock_now();
    rpc->due_calls += call->request.type != P9_TCHANGES;
    watch_for_silence(rpc);
}

void rpc_submit(struct rpc *rpc, struct rpc_call *call)
{
    call->sent = call->queued = false;
    call->early_error = 0;
    if (rpc->failure[0]) {
        fail_later(rpc, call, -ENOTCONN);
    } else if (rpc->free_count > 0 && TAILQ_EMPTY(&rpc->waiting)) {
        send_call(rpc, call);
    } else {
        call->queued = true;
        TAILQ_INSERT_TAIL(&rpc->waiting, call, link);
    }
}

static void unqueue(struct rpc *rpc, struct rpc_call *call)
{
    TAILQ_REMOVE(&rpc->waiting, call, link);
    call->queued = false;
}

void rpc_cancel(struct rpc *rpc, struct rpc_call *call)
{
    uint16_t tag = call->request.tag;

    if (call->queued) {
        unqueue(rpc, call);
        fail_later(rpc, call, -EINTR);
    } else if (!call->early_error && !rpc->failure[0] && tag < SLOTS && !rpc->slots[tag].flushing) {
        struct p9_message flush = {.type = P9_TFLUSH, .tag = SLOTS + tag, .oldtag = tag};
        rpc->slots[tag].flushing = send_message(rpc, &flush) == 0;
    }
}

void rpc_complete(struct rpc *rpc, struct slot *slot, int error, const struct p9_message *reply)
{
    struct rpc_call *call = slot->call;

    slot->call = NULL;
    if (!slot->flushing && slot != &rpc->slots[VERSION_SLOT])
        rpc->free_slots[rpc->free_count++] = (uint16_t)(slot - rpc->slots);
    while (rpc->free_count > 0 && !TAILQ_EMPTY(&rpc->waiting) && !rpc->failure[0]) {
        struct rpc_call *next = TAILQ_FIRST(&rpc->waiting);
        unqueue(rpc, next);
        send_call(rpc, next);
    }
    if (call) {
        rpc->separate_calls -= rpc_receives_separately(rpc, call);
        rpc->due_calls -= call->request.type != P9_TCHANGES;
        call->sent = true;
        call->done(call, error, reply);
    }
}

void rpc_abort_with_errno(struct rpc *rpc, int error)
{
    bool closed = error == -EPIPE || error == -ECONNRESET;

    rpc_abort(rpc, closed ? "the server closed the connection" : strerror(-error));
}

static void on_pong(struct rpc_call *call, int error, const struct p9_message *reply)
{
    (void)error, (void)reply;
    CONTAINER_OF(call, struct rpc, ping)->pinging = false;
}

/* Tells a slow disk from a dead peer: a server answers Tflush without touching a file. */
static void on_watchdog(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;
    bool draining =
        stream_unsent(&rpc->stream) > 0 && rpc->stream.bytes_sent > rpc->sent_at_last_tick;

    (void)fd, (void)what;
    rpc->watching = false;
    rpc->sent_at_last_tick = rpc->stream.bytes_sent;
    if (draining || rpc->due_calls == 0) {
        rpc->silent_ticks = 0;
    } else if (++rpc->silent_ticks > SILENT_TICKS) {
        rpc_abort(rpc, "the server does not answer");
    } else if (rpc->silent_ticks > 1 && !rpc->pinging) {
        rpc->pinging = true;
        rpc->ping = (struct rpc_call){.request = {.type = P9_TFLUSH, .oldtag = UNUSED_TAG},
                                      .done = on_pong};
        rpc_submit(rpc, &rpc->ping);
    }
    watch_for_silence(rpc);
}

static void shut_down(struct rpc *rpc)
{
    uint64_t bytes_sent = rpc->stream.bytes_sent;

    rpc->closed = true;
    event_del(rpc->readable);
    event_del(rpc->writable);
    event_del(rpc->watchdog);
    stream_close(&rpc->stream);
    if (rpc->options.lost)
        rpc->options.lost(rpc->options.context, rpc->failure);
    for (size_t i = 0; i < SLOTS; i++) {
        struct rpc_call *call = rpc->slots[i].call;
        rpc->slots[i].call = NULL;
        if (call) {
            call->sent = call->stream_start < bytes_sent;
            fail_later(rpc, call, -ENOTCONN);
        }
    }
    while (!TAILQ_EMPTY(&rpc->waiting)) {
        struct rpc_call *call = TAILQ_FIRST(&rpc->waiting);
        unqueue(rpc, call);
        fail_later(rpc, call, -ENOTCONN);
    }
}

static void report_failed(struct rpc *rpc)
{
    while (!TAILQ_EMPTY(&rpc->failed)) {
        struct rpc_call *call = TAILQ_FIRST(&rpc->failed);
        TAILQ_REMOVE(&rpc->failed, call, link);
        call->done(call, call->early_error, NULL);
    }
}

/* Runs after the other callbacks of a pass, and when the socket has room again. */
static void on_deferred(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)fd, (void)what;
    rpc->deferred_due = false;
    int error = rpc->failure[0] ? 0 : stream_flush(&rpc->stream);
    if (error == -EAGAIN)
        event_add(rpc->writable, NULL);
    else if (error)
        rpc_abort_with_errno(rpc, error);
    if (rpc->failure[0] && !rpc->closed)
        shut_down(rpc);
    report_failed(rpc);
}

static void destroy(struct rpc *rpc)
{
    struct event *events[] = {rpc->readable, rpc->writable, rpc->deferred, rpc->watchdog};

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
    rpc->thresholds = p9_thresholds_for(options->payload, socket_tune(fd));
    rpc->msize = P9_MSIZE_MAX;
    for (uint16_t slot = SLOTS - 1; slot > VERSION_SLOT; slot--)
        rpc->free_slots[rpc->free_count++] = slot;
    TAILQ_INIT(&rpc->waiting);
    TAILQ_INIT(&rpc->failed);
    stream_open(&rpc->stream, fd, fd, &rpc->pool);
    rpc->readable = event_new(base, fd, EV_READ | EV_PERSIST, rpc_on_readable, rpc);
    rpc->writable = event_new(base, fd, EV_WRITE, on_deferred, rpc);
    rpc->deferred = event_new(base, -1, 0, on_deferred, rpc);
    rpc->watchdog = evtimer_new(base, on_watchdog, rpc);
    if (!rpc->readable || !rpc->writable || !rpc->deferred || !rpc->watchdog ||
        event_add(rpc->readable, NULL) != 0) {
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
    if (!rpc->closed)
        shut_down(rpc);
    report_failed(rpc);
    destroy(rpc);
}

/* While no call is due, only TCP's own probes can show that the peer has gone. */
static void keep_alive(int fd, uint64_t timeout)
{
    int seconds = (int)MAX(1, timeout / SECOND);

    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){MAX(1, seconds / SILENT_TICKS)}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){SILENT_TICKS}, sizeof(int));
}

void rpc_move(struct rpc *rpc, struct event_base *base, const struct rpc_options *options)
{
    struct event *events[] = {rpc->readable, rpc->writable, rpc->deferred, rpc->watchdog};

    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        event_del(events[i]);
        event_base_set(base, events[i]);
    }
    rpc->options = *options;
    rpc->deferred_due = rpc->watching = false;
    if (options->timeout)
        keep_alive(rpc->stream.input_fd, options->timeout);
    if (event_add(rpc->readable, NULL) != 0)
        rpc_abort(rpc, strerror(ENOMEM));
}

void rpc_set_msize(struct rpc *rpc, uint32_t msize)
{
    rpc->msize = msize;
}
