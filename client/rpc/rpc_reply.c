/* Frames what the server sends, and believes none of it before it is checked against its call. */
#include "client/rpc/rpc_state.h"

#include "common/base.h"
#include "proto/codec.h"
#include "proto/convert.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

enum {
    /* While a separate payload is due, input is read in steps of this size. */
    HEADER_WINDOW = 512,
    READS_PER_PASS = 16,
};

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

bool rpc_receives_separately(const struct rpc *rpc, const struct rpc_call *call)
{
    return call->destination &&
           p9_place(rpc->thresholds.receive_reply, payload_limit(&call->request)) == P9_SEPARATE;
}

static struct slot *slot_of(struct rpc *rpc, uint16_t tag)
{
    if (tag == P9_NOTAG)
        return &rpc->slots[VERSION_SLOT];
    return tag != VERSION_SLOT && tag < SLOTS ? &rpc->slots[tag] : NULL;
}

const char *rpc_check_reply(const struct p9_message *request, const struct p9_message *reply)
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
    return rpc_check_reply(&call->request, reply);
}

int rpc_error_of(const struct p9_message *reply)
{
    int error = p9_error_to_host(reply->ecode);

    /* ENOTCONN is kept for the end of this connection. A server says it of a dead mount. */
    return error == -ENOTCONN ? -EIO : error;
}

static void deliver(struct rpc *rpc, struct p9_message *reply)
{
    rpc_trace(rpc, "<-", reply);
    struct slot *flushed = reply->tag >= SLOTS && reply->tag != P9_NOTAG
                               ? slot_of(rpc, (uint16_t)(reply->tag - SLOTS))
                               : NULL;
    if (flushed && flushed->flushing &&
        (!flushed->call || flushed->call->stream_end <= rpc->stream.bytes_sent)) {
        flushed->flushing = false;
        rpc_complete(rpc, flushed, -EINTR, NULL);
        return;
    }

    struct slot *slot = slot_of(rpc, reply->tag);
    struct rpc_call *call = slot ? slot->call : NULL;
    const char *fault = judge(rpc, call, reply);
    if (!call || fault) {
        rpc_reject(rpc, fault);
    } else if (reply->type == P9_RLERROR) {
        rpc_complete(rpc, slot, rpc_error_of(reply), NULL);
    } else {
        if (call->destination && reply->payload.data != call->destination) {
            if (reply->payload.count > 0)
                memcpy(call->destination, reply->payload.data, reply->payload.count);
            reply->payload.data = call->destination;
        }
        rpc_complete(rpc, slot, 0, reply);
    }
}

/* Arranges for the rest of an incomplete message. Its payload goes straight to the caller only once
 * the fixed part has shown it to be the data that was asked for. */
static void await_rest(struct rpc *rpc, const struct p9_header *header)
{
    struct stream *stream = &rpc->stream;
    const struct slot *slot = slot_of(rpc, header->tag);
    const struct rpc_call *call = slot ? slot->call : NULL;

    if (!call || !rpc_receives_separately(rpc, call)) {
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

void rpc_on_readable(evutil_socket_t fd, short what, void *context)
{
    struct rpc *rpc = context;

    (void)what;
    rpc->silent_ticks = 0;
    rpc->silent_since = clock_now();
    for (unsigned i = 0; i < READS_PER_PASS && !rpc->failure[0]; i++) {
        int error = stream_receive(&rpc->stream, rpc->separate_calls ? HEADER_WINDOW : 0);
        if (error && error != -EAGAIN)
            rpc_abort_with_errno(rpc, error);
        if (error || !take_replies(rpc))
            break;
    }
    if (rpc->options.quick_acks && rpc->due_calls > 0)
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}
