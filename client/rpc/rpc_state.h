/* What the two halves of an rpc share: rpc.c has the calls and the connection's life, and
 * rpc_reply.c what arrives. Private to them. */
#pragma once

#include "client/rpc/rpc.h"
#include "common/stream.h"

enum {
    /* Call N uses tag N and its Tflush tag SLOTS + N, so a cancellation never waits for a tag. */
    SLOTS = 4096,
    VERSION_SLOT = 0, /* Tversion alone uses it, under P9_NOTAG */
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

    unsigned due_calls;    /* in flight, less those that the server may hold for ever */
    uint64_t silent_since; /* the last input, or the start of the oldest run of due calls */
    unsigned silent_ticks;
    uint64_t sent_at_last_tick;
    struct rpc_call ping;
    bool watching, pinging;

    char failure[128];
    bool closed, rejected;
};

void rpc_trace(const struct rpc *rpc, const char *arrow, const struct p9_message *message);
void rpc_abort_with_errno(struct rpc *rpc, int error);
/* Ends the slot's call, if it has one, and frees the slot unless a flush holds it. */
void rpc_complete(struct rpc *rpc, struct slot *slot, int error, const struct p9_message *reply);

bool rpc_receives_separately(const struct rpc *rpc, const struct rpc_call *call);
void rpc_on_readable(evutil_socket_t fd, short what, void *context);
