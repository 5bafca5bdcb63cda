/* Runs calls (call.h) on one 9P connection: sends the requests, matches the replies by tag, cancels
 * with Tflush, and fails the calls that are left when the connection ends.
 *
 * An rpc belongs to the thread that runs its event base. A submitted call gets exactly one
 * callback, never from inside rpc_submit or rpc_cancel. Callbacks may submit and cancel, but not
 * free the rpc. Calls submitted during one pass of the event loop leave in one system call. */
#pragma once

#include "client/rpc/call.h"
#include "client/rpc/watchdog.h"
#include "proto/placement.h"

#include <event2/event.h>

struct rpc;

struct rpc_options {
    enum p9_payload_mode payload;
    bool trace; /* log each message */
    /* If nonzero, the connection ends once calls have waited this many nanoseconds for a server
     * that does not even answer a ping. For other rules, see rpc_set_watchdog. */
    uint64_t timeout;
    /* Sets TCP_QUICKACK after each read. A server without TCP_NODELAY, such as diod, holds each
     * reply back until the one before it has been acknowledged. */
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
struct event_base *rpc_base(const struct rpc *rpc);

/* Sets the negotiated limit; until then it is P9_MSIZE_MAX. */
void rpc_set_msize(struct rpc *rpc, uint32_t msize);
/* Replaces the policy that options.timeout gave. The rpc must be idle. */
void rpc_set_watchdog(struct rpc *rpc, const struct watchdog_policy *policy);

void rpc_submit(struct rpc *rpc, struct rpc_call *call);
/* Asks the server to drop a call whose callback has not yet run. The call ends with its real
 * result, or with -EINTR if it had no effect. May be repeated. */
void rpc_cancel(struct rpc *rpc, struct rpc_call *call);
/* Whether every submitted call has had its callback. */
bool rpc_is_idle(const struct rpc *rpc);

/* Ends the connection as if it had broken, later in this pass of the loop. Copies `reason`. */
void rpc_abort(struct rpc *rpc, const char *reason);
/* As rpc_abort, because the server broke the protocol. */
void rpc_reject(struct rpc *rpc, const char *reason);
bool rpc_was_rejected(const struct rpc *rpc);
/* Why the connection ended or is about to, or NULL if it works. */
const char *rpc_failure(const struct rpc *rpc);

/* How many bytes to keep in flight: see window.h. It changes with each reply. */
size_t rpc_window(const struct rpc *rpc, enum window_direction direction);

/* For how many nanoseconds the server has owed a reply and sent no byte. */
uint64_t rpc_silence(const struct rpc *rpc);
