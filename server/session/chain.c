#include "server/session/chain.h"

#include "proto/codec.h"
#include "server/session/session.h"

#include <endian.h>
#include <errno.h>

/* What a session's unfinished chains may hold, beyond the smallest buffer each. */
#define MAX_HELD (32 * MIB)

static size_t held_by(const struct chain *chain)
{
    return chain->replies && chain->replies->size_class > 0 ? chain->replies->capacity : 0;
}

/* Takes `replies`, which may be NULL. */
static void replace_replies(struct request *request, struct buffer *replies)
{
    struct request_table *table = &request->session->requests;

    table->chain_bytes -= held_by(&request->chain);
    buffer_release(request->chain.replies);
    request->chain.replies = replies;
    table->chain_bytes += held_by(&request->chain);
}

bool chain_holds_memory(const struct request *request)
{
    return held_by(&request->chain) > 0;
}

bool chain_must_wait(const struct request *request)
{
    /* A chain that holds memory already must go on, since only its end frees that. */
    return request->chain.active && held_by(&request->chain) == 0 &&
           request->session->requests.chain_bytes >=
               MIN(MAX_HELD, request->session->server->limits.memory);
}

static int check_steps(struct p9_payload rest)
{
    struct p9_message step;
    unsigned count = 0;

    for (; rest.count > 0; count++) {
        if (count == P9_CHAIN_MAX_STEPS)
            return -EPROTO;
        if (p9_decode_step(&step, &rest) != 0)
            return -EPROTO;
    }
    return count > 0 ? 0 : -EPROTO;
}

static int take_caller(struct request *request)
{
    const struct p9_caller *caller = &request->in.caller;

    if (caller->uid == P9_NONUNAME)
        return 0;
    if (caller->group_count > ACCOUNT_MAX_GROUPS || caller->gid == UINT32_MAX)
        return -EINVAL;
    struct account *account = account_new(caller->uid, caller->gid, caller->group_count);
    if (!account)
        return -ENOMEM;
    for (size_t i = 0; i < account->group_count; i++) {
        uint32_t little;
        memcpy(&little, (const uint8_t *)caller->groups + i * sizeof little, sizeof little);
        account->groups[i] = le32toh(little);
    }
    if (request->session->features & P9_FEATURE_HOST_GROUPS && account->group_count == 1 &&
        account->groups[0] == P9_HOST_GROUPS) {
        account->group_count = 0;
        request->chain.lacks_host_groups = true;
    }
    account->asserted = true;
    account->groups_of = ID_NONE;
    request->chain.caller = account;
    return 0;
}

int chain_reserve(struct request *request, uint32_t payload_room)
{
    struct chain *chain = &request->chain;
    /* No fixed part needs all of its room, so the Rlerror of a further step always fits too. */
    size_t needed = (size_t)chain->used + REPLY_FIXED_ROOM + payload_room;

    if (needed > request->session->msize)
        return -EMSGSIZE;
    if (chain->replies && chain->replies->capacity >= needed)
        return 0;
    struct buffer *larger = buffer_get(&request->session->shard->buffers, needed);
    if (!larger)
        return -ENOMEM;
    if (chain->replies)
        memcpy(larger->data, chain->replies->data, chain->used);
    replace_replies(request, larger);
    return 0;
}

int chain_begin(struct request *request)
{
    int error = check_steps(request->in.payload);

    if (!error)
        error = take_caller(request);
    if (!error)
        error = chain_reserve(request, 0);
    if (error)
        return error;
    request->chain.active = true;
    request->chain.rest = request->in.payload;
    return 0;
}

int chain_continue(struct request *request, struct p9_payload rest, struct p9_payload replies)
{
    struct chain *chain = &request->chain;
    int error = rest.count > 0 ? check_steps(rest) : 0;

    if (!error)
        error = chain_reserve(request, replies.count);
    if (error)
        return error;
    if (replies.count > 0)
        memcpy(chain->replies->data, replies.data, replies.count);
    chain->used = replies.count;
    chain->rest = rest;
    chain->active = true;
    return 0;
}

int chain_next_step(struct request *request)
{
    p9_decode_step(&request->in, &request->chain.rest); /* check_steps has passed it */
    session_trace(request->session, "<-  ", &request->in);
    return chain_reserve(request, 0);
}

bool chain_record_reply(struct request *request)
{
    struct chain *chain = &request->chain;
    struct p9_message *out = &request->out;
    bool failed = out->type == P9_RLERROR ||
                  (out->type == P9_RWALK && out->walked.count < request->in.walk.count);

    out->tag = request->in.tag;
    session_trace(request->session, "->  ", out);
    chain->used += (uint32_t)p9_encode_step(out, chain->replies->data + chain->used,
                                            chain->replies->capacity - chain->used);
    request->committed = true;
    if (!failed && chain->rest.count > 0 && request->session->state != SESSION_CLOSED)
        return true;
    out->type = request->turn == TURN_EXCLUSIVE ? P9_RORDERED : P9_RCHAIN;
    out->payload = (struct p9_payload){chain->replies->data, chain->used};
    return false;
}

void chain_release(struct request *request)
{
    account_release(request->chain.caller);
    replace_replies(request, NULL);
}
