/* A list of requests that run in order until one fails. Under the dialect they travel in one
 * Tchain; any other server gets one request after another.
 *
 * A chain belongs to the thread of its session. The chain and all that its steps point to are
 * borrowed from chain_submit until the callback, which follows the rules of rpc.h. */
#pragma once

#include "client/rpc/session.h"

enum {
    CHAIN_MAX_STEPS = 10,
    CHAIN_MAX_STEPS_WITH_DATA = 7, /* for chain_data_room */
};

struct chain;

/* `error` is that of steps[completed], as for rpc_done_fn. An Rwalk that stops short is -ENOENT. */
typedef void chain_done_fn(struct chain *chain, int error);

struct chain {
    struct p9_caller caller; /* the user to act as; ignored without the dialect */
    bool is_ordered;         /* it goes as a Tordered, which needs P9_FEATURE_ORDER */
    unsigned count;
    struct p9_message steps[CHAIN_MAX_STEPS];

    /* For the callback. Strings and payloads are there only in the reply to the last step. */
    unsigned completed;
    bool sent; /* some step may have reached the server */
    struct p9_message replies[CHAIN_MAX_STEPS];

    /* Private. */
    struct session *session;
    chain_done_fn *done;
    struct rpc_call call;
    void *encoded;
};

/* Makes the chain empty, with no caller: it then runs as the user who attached. */
void chain_reset(struct chain *chain);
/* Appends a step whose other fields are zero. */
struct p9_message *chain_add(struct chain *chain, uint8_t type, uint32_t fid);
/* The most data that one step may carry or ask for, in a chain of up to
 * CHAIN_MAX_STEPS_WITH_DATA. */
uint32_t chain_data_room(const struct session *session);

/* Returns 0, or -ENOMEM or -EMSGSIZE and makes no callback. */
int chain_submit(struct session *session, struct chain *chain, chain_done_fn *done);
/* As rpc_cancel. Does nothing once a step has succeeded, so that -EINTR always means that the chain
 * had no effect. */
void chain_cancel(struct chain *chain);
