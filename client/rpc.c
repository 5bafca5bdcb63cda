#include "client/rpc.h"

#include "common/address.h"
#include "common/base.h"
#include "common/log.h"
#include "common/stream.h"
#include "proto/codec.h"
#include "proto/host.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Call N uses tag N and its Tflush tag SLOTS + N, so a cancellation never waits for a tag. */
    SLOTS = 4096,
    VERSION_SLOT = 0, /* Tversion alone uses it, under P9_NOTAG */
    /* While a separate payload is due, input is read in steps of this size. */
    HEADER_WINDOW = 512,
    READS_PER_PASS = 16,
    SILENT_TICKS = 4, /* of the watchdog, in options.patience */
    UNUSED_TAG = 2 * SLOTS,
};

struct slot {
    struct rpc_call *call;
    bool flushing; /* the tag stays taken until Rflush, even if the call was answered */
};

TAILQ_HEAD(call_queue, rpc_call);

struct rpc {
    struct rpc_options options;
    struct p9_thresholds thresholds;
    uint32_t msize;
    struct buffer_pool pool;
    struct stream stream;
    struct event *readable, *writable, *deferred, *watchdog;
    bool deferred_due;

    struct slot slots[SLOTS];
    uint16_t free_slots[SLOTS];
    unsigned free_count;
    struct call_queue waiting; /* for a tag */
    struct call_queue failed;  /* for their callback, with early_error */

    unsigned separate_calls;    /* in flight, with a payload that will be received separately */
    struct p9_message arriving; /* the reply whose payload is being diverted */
    bool diverting;

    unsigned due_calls; /* in flight, less those that the server may hold for ever */
    unsigned silent_ticks;
    uint64_t sent_at_last_tick;
    struct rpc_call ping;
    bool watching, pinging;

    char failure[128];
    bool closed, rejected;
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

static void trace(const struct rpc *rpc, const char *arrow, const struct p9_message *message)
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

/* The most payload that a reply to `request` may have. */
static uint32_t payload_limit(const struct p9_message *request)
{
    switch (request->type) {
    case P9_TREAD:
    case P9_TREADDIR:
    case P9_TREADDIRPLUS:
        return request->io.count;
    case P9_TCHANGES:
    case P9_TSTATUS:
        return request->count;
    default:
        return UINT32_MAX;
    }
}

static bool receives_separately(const struct rpc *rpc, const struct rpc_call *call)
{
    return call->destination &&
           p9_place(rpc->thresholds.receive, payload_limit(&call->request)) == P9_SEPARATE;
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
    trace(rpc, "->", message);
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
    struct timeval tick = clock_timeval(rpc->options.patience / SILENT_TICKS);

    if (!rpc->watching && rpc->due_calls > 0 && rpc->options.patience)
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
    rpc->separate_calls += receives_separately(rpc, call);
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

static struct slot *slot_of(struct rpc *rpc, uint16_t tag)
{
    if (tag == P9_NOTAG)
        return &rpc->slots[VERSION_SLOT];
    return tag != VERSION_SLOT && tag < SLOTS ? &rpc->slots[tag] : NULL;
}

/* Ends the slot's call, if it has one, and frees the slot unless a flush holds it. */
static void complete(struct rpc *rpc, struct slot *slot, int error, const struct p9_message *reply)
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
        rpc->separate_calls -= receives_separately(rpc, call);
        rpc->due_calls -= call->request.type != P9_TCHANGES;
        call->sent = true;
        call->done(call, error, reply);
    }
}

const char *rpc_judge(const struct p9_message *request, const struct p9_message *reply)
{
    if (reply->type == P9_RLERROR)
        return NULL;
    if (reply->type != request->type + 1)
        return "the server sent a reply of the wrong type";
    bool is_write = reply->type == P9_RWRITE || reply->type == P9_RAPPEND;
    if (reply->payload.count > payload_limit(request) ||
        (is_write && reply->count > request->payload.count) ||
        (reply->type == P9_RCOPY && reply->size > request->copy.length) ||
        (reply->type == P9_RWALK && reply->walked.count > request->walk.count))
        return "the server answered with more than was asked for";
    return NULL;
}

static const char *judge(const struct rpc *rpc, const struct rpc_call *call,
                         const struct p9_message *reply)
{
    if (!call)
        return "the server answered a request that was not made";
    /* Otherwise the callback could free a payload that is still queued. */
    if (call->stream_end > rpc->stream.bytes_sent)
        return "the server answered a request before it had been sent";
    return rpc_judge(&call->request, reply);
}

int rpc_error_of(const struct p9_message *reply)
{
    int error = p9_error_to_host(reply->ecode);

    /* ENOTCONN is kept for the end of this connection. A server says it of a dead mount. */
    return error == -ENOTCONN ? -EIO : error;
}

static void deliver(struct rpc *rpc, struct p9_message *reply)
{
    trace(rpc, "<-", reply);
    struct slot *flushed = reply->tag >= SLOTS && reply->tag != P9_NOTAG
                               ? slot_of(rpc, (uint16_t)(reply->tag - SLOTS))
                               : NULL;
    if (flushed && flushed->flushing &&
        (!flushed->call || flushed->call->stream_end <= rpc->stream.bytes_sent)) {
        flushed->flushing = false;
        complete(rpc, flushed, -EINTR, NULL);
        return;
    }

    struct slot *slot = slot_of(rpc, reply->tag);
    struct rpc_call *call = slot ? slot->call : NULL;
    const char *fault = judge(rpc, call, reply);
    if (!call || fault) {
        rpc_reject(rpc, fault);
    } else if (reply->type == P9_RLERROR) {
        complete(rpc, slot, rpc_error_of(reply), NULL);
    } else {
        if (call->destination && reply->payload.data != call->destination) {
            if (reply->payload.count > 0)
                memcpy(call->destination, reply->payload.data, reply->payload.count);
            reply->payload.data = call->destination;
        }
        complete(rpc, slot, 0, reply);
    }
}

/* Arranges for the rest of an incomplete message. Its payload goes straight to the caller only once
 * the fixed part has shown it to be the data that was asked for. */
static void await_rest(struct rpc *rpc, const struct p9_header *header)
{
    struct stream *stream = &rpc->stream;
    const struct slot *slot = slot_of(rpc, header->tag);
    const struct rpc_call *call = slot ? slot->call : NULL;

    if (!call || !receives_separately(rpc, call)) {
        stream_expect(stream, header->size);
        return;
    }
    if (stream_available(stream) < P9_READ_REPLY_HEAD)
        return;
    int head = p9_decode_head(&rpc->arriving, stream_input(stream), stream_available(stream));
    if (head < 0 || judge(rpc, call, &rpc->arriving)) {
        stream_expect(stream, header->size);
        return;
    }
    stream_consume(stream, (size_t)head);
    stream_divert(stream, call->destination, rpc->arriving.payload.count);
    rpc->arriving.payload.data = call->destination;
    rpc->diverting = true;
}

/* Returns whether part of a message is still to come. */
static bool take_replies(struct rpc *rpc)
{
    struct stream *stream = &rpc->stream;

    if (stream->divert_remaining > 0)
        return true;
    if (rpc->diverting) {
        rpc->diverting = false;
        deliver(rpc, &rpc->arriving);
    }
    while (stream_available(stream) > 0 && !rpc->failure[0]) {
        struct p9_header header;
        struct p9_message reply;
        int error = p9_peek(&header, stream_input(stream), stream_available(stream), rpc->msize);
        if (error == -EAGAIN)
            return true;
        if (!error && header.size > stream_available(stream)) {
            await_rest(rpc, &header);
            return true;
        }
        if (error || p9_decode(&reply, stream_input(stream), header.size) != 0) {
            rpc_reject(rpc, "the server sent something that is not 9P2000.L");
            break;
        }
        stream_consume(stream, header.size);
        deliver(rpc, &reply);
    }
    return false;
}

static void abort_with_errno(struct rpc *rpc, int error)
{
    bool closed = error == -EPIPE || error == -ECONNRESET;

    rpc_abort(rpc, closed ? "the server closed the connection" : strerror(-error));
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)what;
    rpc->silent_ticks = 0;
    for (unsigned i = 0; i < READS_PER_PASS && !rpc->failure[0]; i++) {
        int error = stream_receive(&rpc->stream, rpc->separate_calls ? HEADER_WINDOW : 0);
        if (error && error != -EAGAIN)
            abort_with_errno(rpc, error);
        if (error || !take_replies(rpc))
            break;
    }
    if (rpc->options.quick_acks && rpc->due_calls > 0)
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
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
        abort_with_errno(rpc, error);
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
    rpc->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, rpc);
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
static void keep_alive(int fd, uint64_t patience)
{
    int seconds = (int)MAX(1, patience / SECOND);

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
    if (options->patience)
        keep_alive(rpc->stream.input_fd, options->patience);
    if (event_add(rpc->readable, NULL) != 0)
        rpc_abort(rpc, strerror(ENOMEM));
}

void rpc_set_msize(struct rpc *rpc, uint32_t msize)
{
    rpc->msize = msize;
}
