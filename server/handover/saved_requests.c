#include "server/handover/saved_requests.h"

#include "proto/codec.h"
#include "server/session/chain.h"
#include "server/session/dispatch.h"
#include "server/session/operation.h"

#include <errno.h>
#include <stdlib.h>

enum request_field {
    SAVED_TAG = 1,
    SAVED_STARTED = 2,
    SAVED_IS_COMMITTED = 3,
    SAVED_STEPS = 4, /* as on the wire: the present one, and the rest of a chain */
    SAVED_CHAIN = 5,
    SAVED_TURN = 6,
    SAVED_IS_IN_LINE = 7,
};

enum chain_field {
    CHAIN_CALLER = 1,
    CHAIN_REPLIES = 2,
};

static bool step_has_had_no_effect(const struct request *request)
{
    switch (request->state) {
    case REQUEST_IN_LINE:
    case REQUEST_HELD:
    case REQUEST_PACED_OPERATIONS:
    case REQUEST_PACED_BYTES:
        return true;
    case REQUEST_SLEEPING:
    case REQUEST_DELAYED:
    case REQUEST_THROTTLED:
        return request->step.operation->flags & RESTARTS;
    default:
        return false;
    }
}

bool saved_requests_can_take(const struct request *request)
{
    return step_has_had_no_effect(request) && request_is_repeatable(request);
}

static void write_request(struct state *state, const struct request *request)
{
    const struct chain *chain = &request->chain;
    size_t size = p9_encoded_size(&request->in, P9_INLINE);
    size_t item = state_begin_item(state);

    state_put(state, SAVED_TAG, request->tag);
    state_put(state, SAVED_STARTED, request->started);
    state_put(state, SAVED_IS_COMMITTED, request->committed);
    state_put(state, SAVED_TURN, request->turn);
    state_put(state, SAVED_IS_IN_LINE, request->state == REQUEST_IN_LINE);
    size_t start = state_begin(state, SAVED_STEPS);
    uint8_t *room = state_extend(state, size);
    if (room)
        p9_encode_step(&request->in, room, size);
    state_append(state, chain->rest.data, chain->rest.count);
    state_end(state, start);
    if (chain->active) {
        start = state_begin(state, SAVED_CHAIN);
        account_save(state, CHAIN_CALLER, chain->caller);
        state_put_bytes(state, CHAIN_REPLIES, chain->replies->data, chain->used);
        state_end(state, start);
    }
    state_end(state, item);
}

void saved_requests_write(struct state *state, unsigned field, const struct session *session)
{
    const struct request_table *table = &session->requests;
    /* From those that have come furthest, so that none overtakes another as they start again. */
    const struct request_queue *queues[] = {
        &table->sleeping, &table->delayed,           &table->throttled,
        &table->held,     &table->paced[RATE_BYTES], &table->paced[RATE_OPERATIONS],
        &table->in_line};
    const struct request *request;
    size_t list = state_begin(state, field);

    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        TAILQ_FOREACH (request, queues[i], queue_link) {
            write_request(state, request);
        }
    }
    state_end(state, list);
}

static int fill_request(struct request *request, const struct record *item, struct p9_payload steps)
{
    struct record chain;

    request->tag = (uint16_t)record_get(item, SAVED_TAG);
    request->started = record_get(item, SAVED_STARTED);
    request->committed = record_get(item, SAVED_IS_COMMITTED);
    if (record_get(item, SAVED_TURN) >= TURN_KINDS || p9_decode_step(&request->in, &steps) != 0)
        return -EBADMSG;
    request->turn = (enum order_turn)record_get(item, SAVED_TURN);
    if (record_get(item, SAVED_IS_IN_LINE))
        return request->turn == TURN_NONE ? 0 : -EBADMSG;
    if (!record_open(&chain, item, SAVED_CHAIN))
        return 0;
    struct state_bytes replies = record_get_bytes(&chain, CHAIN_REPLIES);
    request->chain.caller = account_restore(&chain, CHAIN_CALLER);
    return chain_continue(request, steps,
                          (struct p9_payload){replies.data, (uint32_t)replies.size});
}

static void discard(struct request *request)
{
    chain_release(request);
    request_free(request);
}

/* Returns a NEW request with room for a message of that size, or NULL. */
static struct request *new_request(struct session *session, size_t size)
{
    if (size <= SMALL_REQUEST)
        return request_new(&session->requests, NULL);
    struct buffer *bytes = buffer_get(&session->shard->buffers, size);
    struct request *request = bytes ? request_new(&session->requests, bytes) : NULL;
    buffer_release(bytes);
    return request;
}

static int read_request(struct session *session, const struct record *item,
                        struct saved_requests *requests)
{
    struct state_bytes steps = record_get_bytes(item, SAVED_STEPS);
    struct state_index *index =
        record_get(item, SAVED_IS_IN_LINE) ? &requests->in_line : &requests->started;

    if (!steps.data || steps.size > P9_MSIZE_MAX)
        return -EBADMSG;
    struct request *request = new_request(session, steps.size);
    if (!request)
        return -ENOMEM;
    uint8_t *copy = request->bytes ? request->bytes->data : request->copy;
    memcpy(copy, steps.data, steps.size);
    int error = fill_request(request, item, (struct p9_payload){copy, (uint32_t)steps.size});
    if (error || !state_index_add(index, item->state, request))
        discard(request);
    return error;
}

void saved_requests_read(const struct record *parent, unsigned field, struct session *session,
                         struct saved_requests *requests)
{
    struct record_list list = record_list(parent, field);
    struct record item;

    while (record_next(&list, &item))
        state_fail(parent->state, read_request(session, &item, requests));
}

static void settle(struct state_index *requests, bool is_committed,
                   void (*run)(struct request *request))
{
    for (size_t i = 0; i < requests->count; i++) {
        struct request *request = requests->each[i];
        if (!is_committed || request_find(&request->session->requests, request->tag)) {
            discard(request);
            continue;
        }
        request_set_state(request, REQUEST_ACTIVE);
        run(request);
    }
    free(requests->each);
}

void saved_requests_settle(struct saved_requests *requests, bool is_committed)
{
    settle(&requests->started, is_committed, dispatch_restart);
    settle(&requests->in_line, is_committed, dispatch_start);
}
