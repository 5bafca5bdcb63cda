#include "client/rpc/chain.h"

#include "client/rpc/reply.h"
#include "common/base.h"
#include "proto/codec.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

enum {
    STEP_ALLOWANCE = 512, /* bytes of msize set aside for each step; see ninepin-protocol(7) */
};

void chain_reset(struct chain *chain)
{
    chain->caller = (struct p9_caller){.uid = P9_NONUNAME};
    chain->count = chain->completed = 0;
    chain->sent = chain->is_ordered = false;
}

struct p9_message *chain_add(struct chain *chain, uint8_t type, uint32_t fid)
{
    assert(chain->count < CHAIN_MAX_STEPS);
    struct p9_message *step = &chain->steps[chain->count++];

    memset(step, 0, sizeof *step);
    step->type = type;
    step->fid = fid;
    return step;
}

uint32_t chain_data_room(const struct session *session)
{
    if (!session->dialect)
        return session_io_size(session, 0);
    return session->msize - CHAIN_MAX_STEPS_WITH_DATA * STEP_ALLOWANCE - P9_IO_HEADER_SIZE;
}

/* Counts the reply in `replies[completed]` as a success, or returns its error. */
static int accept_reply(struct chain *chain)
{
    const struct p9_message *step = &chain->steps[chain->completed];
    const struct p9_message *reply = &chain->replies[chain->completed];

    if (reply->type == P9_RLERROR)
        return rpc_reply_error(reply);
    if (reply->type == P9_RWALK && reply->walked.count < step->walk.count)
        return -ENOENT;
    chain->completed++;
    return 0;
}

/* Without Tchain: one step has ended, so send the next. */
static void on_step(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct chain *chain = CONTAINER_OF(call, struct chain, call);

    chain->sent |= call->sent;
    if (!error) {
        chain->replies[chain->completed] = *reply;
        error = accept_reply(chain);
    }
    if (error || chain->completed == chain->count) {
        chain->done(chain, error);
        return;
    }
    call->request = chain->steps[chain->completed];
    rpc_submit(chain->session->rpc, call);
}

/* Decodes and checks the replies in the payload of an Rchain. */
static int take_replies(struct chain *chain, struct p9_payload rest)
{
    int error = 0;

    while (!error && chain->completed < chain->count) {
        struct p9_message *reply = &chain->replies[chain->completed];
        const char *fault = "the server sent a malformed chain";
        if (p9_decode_step(reply, &rest) == 0)
            fault = rpc_reply_check(&chain->steps[chain->completed], reply);
        if (fault) {
            rpc_reject(chain->session->rpc, fault);
            return -EIO;
        }
        error = accept_reply(chain);
    }
    return error;
}

static void on_chain(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct chain *chain = CONTAINER_OF(call, struct chain, call);

    free(chain->encoded);
    chain->sent = call->sent;
    if (!error)
        error = take_replies(chain, reply->payload);
    chain->done(chain, error);
}

/* Makes chain->call a Tchain that holds all the steps. */
static int encode(struct chain *chain)
{
    size_t size = 0;
    size_t used = 0;
    uint32_t data = 0;

    for (unsigned i = 0; i < chain->count; i++) {
        size += p9_encoded_size(&chain->steps[i], P9_INLINE);
        data += chain->steps[i].payload.count;
    }
    if (size == 0 || size > chain->session->msize)
        return -EMSGSIZE;
    uint8_t *encoded = malloc(size);
    if (!encoded)
        return -ENOMEM;
    for (unsigned i = 0; i < chain->count; i++)
        used += p9_encode_step(&chain->steps[i], encoded + used, size - used);
    chain->encoded = encoded;
    chain->call = (struct rpc_call){.request = {.type = chain->is_ordered ? P9_TORDERED : P9_TCHAIN,
                                                .payload = {encoded, (uint32_t)used},
                                                .caller = chain->caller},
                                    .chained_data = data,
                                    .done = on_chain};
    return 0;
}

int chain_submit(struct session *session, struct chain *chain, chain_done_fn *done)
{
    assert(chain->count > 0);
    chain->session = session;
    chain->done = done;
    if (session->dialect &&
        (chain->count > 1 || chain->is_ordered || chain->caller.uid != P9_NONUNAME)) {
        int error = encode(chain);
        if (error)
            return error;
    } else {
        chain->call = (struct rpc_call){.request = chain->steps[0], .done = on_step};
    }
    rpc_submit(session->rpc, &chain->call);
    return 0;
}

void chain_cancel(struct chain *chain)
{
    if (chain->completed == 0)
        rpc_cancel(chain->session->rpc, &chain->call);
}
