/* Calls on one 9P connection: tags, the queue, cancellation. Knows nothing of what they mean.
 *
 * An rpc belongs to the thread that runs its event base. A submitted call gets exactly one
 * callback, never from inside rpc_submit or rpc_cancel. Callbacks may submit and cancel, but not
 * free the rpc. Calls submitted during one pass of the loop leave in one system call. */
#pragma once

#include "proto/message.h"
#include "proto/placement.h"

#include <event2/event.h>
#include <sys/queue.h>

struct rpc;
struct rpc_call;

/* `error` is 0 or a negative errno: the server's, -EINTR after rpc_cancel, -EMSGSIZE if the request
 * exceeds msize, or -ENOTCONN if the connection ended (see rpc_call.sent). `reply` is NULL unless
 * `error` is 0, and is borrowed for the callback. It has the right type, and no count in it is
 * above what was asked for. */
typedef void rpc_done_fn(struct rpc_call *call, int error, const struct p9_message *reply);

/* Made by the caller, usually inside a larger struct. It and all that it points to are borrowed
 * from rpc_submit until the callback, which may free it or submit it again. */
struct rpc_call {
    struct p9_message request;
    /* Optional room for the reply's payload, as much as the request asks for. Nothing but that
     * payload is ever stored there, and reply->payload.data then points to it. */
    void *destination;
    rpc_done_fn *done;

    bool sent; /* for the callback: some of the request may have reached the server */

    /* Private. */
    TAILQ_ENTRY(rpc_call) link;
    uint64_t stream_start, stream_end;
    int early_error;
    bool queued;
};

struct rpc_options {
    enum p9_payload_mode payload;
    bool trace; /* log each message */
    /* If nonzero, the connection ends once calls have waited this many nanoseconds for a server
     * that does not even answer a ping. */
    uint64_t timeout;
    /* For a server without TCP_NODELAY, such as diod, which holds each reply back until the one
     * before it has been acknowledged. */
    bool quick_acks;
    /* Optional. Called once when the connection ends, before the calls in flight fail. `reason` is
     * borrowed. Not called by rpc_free. */
    void (*lost)(void *context, const char *reason);
    void *context;
};

/* Takes `fd`, also on failure. Returns NULL if out of memory. */
struct rpc *rpc_new(struct event_base *base, int fd, const struct rpc_options *options);
/* Fails the remaining calls with -ENOTCONN. Accepts NULL. */
void rpc_free(struct rpc *rpc);

/* Hands a working rpc with no calls to another base, with new options. Neither base may be running
 * on another thread. */
void rpc_move(struct rpc *rpc, struct event_base *base, const struct rpc_options *options);

/* Sets the negotiated limit; until then it is P9_MSIZE_MAX. */
void rpc_set_msize(struct rpc *rpc, uint32_t msize);

void rpc_submit(struct rpc *rpc, struct rpc_call *call);
/* Asks the server to drop a call whose callback has not yet run. It ends with its real result, or
 * with -EINTR if it had no effect. */
void rpc_cancel(struct rpc *rpc, struct rpc_call *call);
/* Ends the connection as if it had broken, soon after returning. */
void rpc_abort(struct rpc *rpc, const char *reason);

/* As rpc_abort, because the server broke the protocol. */
void rpc_reject(struct rpc *rpc, const char *reason);
bool rpc_was_rejected(const struct rpc *rpc);

/* What is wrong with `reply` as the answer to `request`, or NULL. */
const char *rpc_check_reply(const struct p9_message *request, const struct p9_message *reply);
/* The error that an Rlerror stands for. */
int rpc_error_of(const struct p9_message *reply);

/* For how many nanoseconds calls have been due with no byte from the server. */
uint64_t rpc_silence(const struct rpc *rpc);

/* Why the connection ended, or NULL if it has not. */
const char *rpc_failure(const struct rpc *rpc);
