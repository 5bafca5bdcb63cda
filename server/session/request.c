#include "server/session/request.h"

#include "server/net/connection.h"
#include "server/session/chain.h"
#include "server/session/step.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MAX_SPARE_REQUESTS = 1024,
    RESUMED_PER_TURN = 64,
};

void request_table_init(struct request_table *table)
{
    *table = (struct request_table){0};
    TAILQ_INIT(&table->throttled);
    TAILQ_INIT(&table->parked);
    TAILQ_INIT(&table->sleeping);
}

struct request *request_new(struct connection *connection, struct buffer *bytes)
{
    struct shard *shard = connection->shard;
    struct request *request = LIST_FIRST(&shard->spare_requests);

    if (request) {
        LIST_REMOVE(request, tag_link);
        shard->spare_count--;
    } else if (!(request = malloc(sizeof *request))) {
        return NULL;
    }
    memset(request, 0, offsetof(struct request, in));
    request->connection = connection;
    request->bytes = bytes ? buffer_hold(bytes) : NULL;
    if (bytes && bytes->borrowers++ == 0)
        connection->requests.bytes += bytes->capacity;
    return request;
}

void request_free(struct request *request)
{
    struct shard *shard = request->connection->shard;

    if (request->bytes && --request->bytes->borrowers == 0)
        request->connection->requests.bytes -= request->bytes->capacity;
    buffer_release(request->bytes);
    if (shard->spare_count == MAX_SPARE_REQUESTS) {
        free(request);
        return;
    }
    LIST_INSERT_HEAD(&shard->spare_requests, request, tag_link);
    shard->spare_count++;
}

void request_free_spares(struct shard *shard)
{
    for (struct request *spare = LIST_FIRST(&shard->spare_requests), *next; spare; spare = next) {
        next = LIST_NEXT(spare, tag_link);
        free(spare);
    }
}

static struct request *find(const struct request_table *table, uint16_t tag)
{
    struct request *request;

    LIST_FOREACH (request, &table->tags[tag % TAG_BUCKETS], tag_link) {
        if (request->tag == tag)
            break;
    }
    return request;
}

static void enqueue(struct request_queue *queue, struct request *request)
{
    request->queue = queue;
    TAILQ_INSERT_TAIL(queue, request, queue_link);
}

static void dequeue(struct request *request)
{
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, queue_link);
    request->queue = NULL;
}

static void park(struct request *request)
{
    enqueue(&request->connection->requests.parked, request);
    connection_tick_soon(request->connection);
}

/* Frees the tag and the request. Returns the Tflush that is to be answered next. */
static struct request *retire(struct request *request)
{
    struct request_table *table = &request->connection->requests;
    struct request *follower = request->follower;

    step_release(request);
    chain_release(request);
    LIST_REMOVE(request, tag_link);
    table->count--;
    connection_touch(request->connection);
    request_free(request);
    return follower;
}

/* Sends the reply, then those of the flushes behind it. */
static void deliver(struct request *request)
{
    while (request) {
        struct connection *connection = request->connection;
        request->out.tag = request->tag;
        if (connection_send(connection, &request->out,
                            request->chain.replies ? request->chain.replies
                                                   : request->step.buffer)) {
            /* What has been done must be told, so the reply waits for memory. */
            request->replying = true;
            park(request);
            return;
        }
        counters_add_request(&connection->counters, clock_now() - request->started,
                             request->out.type == P9_RLERROR || request->step.result < 0);
        request = retire(request);
    }
}

void request_reply(struct request *request, int error)
{
    if (error) {
        request->out.type = P9_RLERROR;
        request->out.ecode = (uint32_t)-error;
        request->out.payload = (struct p9_payload){0};
    }
    request->step.result = error;
    if (!request->chain.active || chain_continue(request))
        deliver(request);
}

void request_proceed(struct request *request, int next)
{
    struct connection *connection = request->connection;

    dequeue(request);
    if (next <= NEXT_REPLY)
        request_reply(request, next);
    else if (next == NEXT_WORK)
        step_submit(request);
    else if (connection->closed || connection->resetting || request->follower)
        request_reply(request, step_abandon(request, -EINTR));
    else if (next == NEXT_LATER)
        park(request);
    else
        enqueue(&connection->requests.sleeping, request);
}

void request_throttle(struct request *request)
{
    enqueue(&request->connection->requests.throttled, request);
}

void request_resume_throttled(struct connection *connection)
{
    struct request *request = TAILQ_FIRST(&connection->requests.throttled);

    /* A turn's worth, or a long queue would be gone through for every reply. */
    for (int resumed = 0; request && resumed < RESUMED_PER_TURN; resumed++) {
        struct request *next = TAILQ_NEXT(request, queue_link);
        dequeue(request);
        step_submit(request);
        request = next;
    }
    /* No reply may come of those, and then nothing would bring on the next turn. */
    if (request)
        connection_tick_soon(connection);
}

void request_retry_parked(struct connection *connection)
{
    struct request_queue *parked = &connection->requests.parked;
    const struct request *last = TAILQ_LAST(parked, request_queue);

    for (struct request *request = TAILQ_FIRST(parked), *next; request; request = next) {
        next = request == last ? NULL : TAILQ_NEXT(request, queue_link);
        dequeue(request);
        if (request->replying)
            deliver(request);
        else
            step_submit(request);
    }
}

/* Ends a request that is only waiting. One whose work is under way is left to finish. */
static void cancel(struct request *request)
{
    struct request_table *table = &request->connection->requests;
    bool idle = request->queue == &table->parked || request->queue == &table->sleeping;
    bool unheard = request->connection->closed;

    if (request->replying || (request->committed && !idle && !unheard))
        return;
    if (!request->queue && !executor_cancel(&request->job))
        return;
    dequeue(request);
    int error = step_abandon(request, -EINTR);
    if (request->committed)
        request_reply(request, error);
    else
        deliver(retire(request));
}

void request_cancel_all(struct connection *connection)
{
    struct request_table *table = &connection->requests;

    for (size_t i = 0; i < TAG_BUCKETS; i++) {
        /* Ending one request can end others, so the walk starts over when the count changes. */
        struct request *request = LIST_FIRST(&table->tags[i]);
        while (request) {
            size_t count = table->count;
            cancel(request);
            request =
                table->count == count ? LIST_NEXT(request, tag_link) : LIST_FIRST(&table->tags[i]);
        }
    }
}

static void flush(struct request *request)
{
    struct request *target = find(&request->connection->requests, request->in.oldtag);

    request->out.type = P9_RFLUSH;
    request->out.payload = (struct p9_payload){0};
    if (!target || target == request) {
        deliver(request);
        return;
    }
    struct request *last = target;
    while (last->follower)
        last = last->follower;
    last->follower = request;
    cancel(target);
}

void request_start(struct request *request, int decode_error, uint64_t now)
{
    struct connection *connection = request->connection;
    struct request_table *table = &connection->requests;

    request->tag = request->in.tag;
    request->started = now;
    if (find(table, request->tag)) {
        connection_drop(connection, "it used a tag that was in use");
        request_free(request);
        return;
    }
    LIST_INSERT_HEAD(&table->tags[request->tag % TAG_BUCKETS], request, tag_link);
    table->count++;
    if (table->count == connection->shard->server->limits.requests &&
        !connection->warned_of_limit) {
        connection->warned_of_limit = true;
        connection_log(connection, "further requests wait, as --max-requests are in flight");
    }

    if (decode_error) {
        connection_log(connection, "sent a message of type %u that is %s", request->in.type,
                       decode_error == -EOPNOTSUPP ? "unknown" : "malformed");
        request_reply(request, decode_error == -EOPNOTSUPP ? -EOPNOTSUPP : -EPROTO);
        return;
    }
    connection_trace(connection, "<-", &request->in);
    if (request->in.type == P9_TFLUSH)
        flush(request);
    else if (request->in.type == P9_TCHAIN && connection->dialect)
        chain_start(request);
    else
        request_proceed(request, step_prepare(request));
}
