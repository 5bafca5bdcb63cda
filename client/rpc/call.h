/* One 9P request and its reply: what a caller hands to rpc_submit.
 *
 * The caller makes the call, usually inside a larger struct, and starts it zeroed. From rpc_submit
 * until the callback, the rpc borrows the call and everything that it points to, and only the rpc's
 * thread may touch it. The callback may free the call or submit it again. */
#pragma once

#include "client/rpc/window.h"
#include "common/io_range.h"
#include "common/scatter.h"
#include "proto/message.h"

#include <sys/queue.h>

/* The ways from rpc_submit to the callback, which always finds the call IDLE again:
 *
 *   IDLE -> [QUEUED ->] IN_FLIGHT -> IDLE    the reply came, or Rflush did
 *   IDLE -> [QUEUED ->] FAILED -> IDLE       too large, no connection, or cancelled while QUEUED
 *           IN_FLIGHT -> FAILED -> IDLE      the connection ended
 */
enum rpc_call_state {
    RPC_CALL_IDLE,      /* the caller owns it */
    RPC_CALL_QUEUED,    /* waits for a free tag */
    RPC_CALL_IN_FLIGHT, /* has a tag, and its request is in the output stream or beyond */
    RPC_CALL_FAILED,    /* waits for the event loop to run its callback with `error` */
};

struct rpc_call;

/* `error` is 0 or a negative errno: the server's, -EINTR after rpc_cancel, -EMSGSIZE if the request
 * exceeds msize, or -ENOTCONN if the connection ended (see rpc_call.sent). `reply` is NULL unless
 * `error` is 0, and is borrowed for the callback. It has passed rpc_reply_check. */
typedef void rpc_done_fn(struct rpc_call *call, int error, const struct p9_message *reply);

struct rpc_call {
    struct p9_message request;
    /* Optional room for the reply's payload, as much as the request asks for. Nothing but that
     * payload is ever stored there, and reply->payload.data then points to it. */
    void *destination;
    /* Optional, for Tread, Twrite and Tappend. If it has a scatter, the payload of the reply or the
     * request is there, and not at `destination` or request.payload.data. */
    struct scatter_position pages;
    uint32_t chained_data; /* for the window: what the writes among a chain's steps carry */
    rpc_done_fn *done;

    bool sent; /* for the callback: some of the request may have reached the server */

    /* Private to client/rpc. */
    enum rpc_call_state state;
    TAILQ_ENTRY(rpc_call) link;        /* QUEUED and FAILED: in the rpc's list of that state */
    uint64_t stream_start, stream_end; /* IN_FLIGHT: the request's place in the output stream */
    struct window_mark mark;           /* IN_FLIGHT */
    int error;                         /* FAILED */
};

/* Makes an idle call a Tread, Twrite or Tappend for the start of `range`, of at most `limit` bytes.
 * The data is not copied. */
void rpc_call_prepare_io(struct rpc_call *call, uint8_t type, uint32_t fid, struct io_range range,
                         uint32_t limit);

/* For rpc.c: changes the state, and asserts that the step is one of those above. */
void rpc_call_set_state(struct rpc_call *call, enum rpc_call_state state);
