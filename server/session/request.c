#include "server/session/request.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MAX_SPARE_REQUESTS = 1024,
};

void request_pool_empty(struct request_pool *pool)
{
    for (struct request *spare = LIST_FIRST(&pool->spare), *next; spare; spare = next) {
        next = LIST_NEXT(spare, tag_link);
        free(spare);
    }
    *pool = (struct request_pool){0};
}

void request_table_init(struct request_table *table, struct session *session,
                        struct request_pool *pool)
{
    *table = (struct request_table){.session = session, .pool = pool};
    TAILQ_INIT(&table->in_line);
    TAILQ_INIT(&table->throttled);
    TAILQ_INIT(&table->held);
    TAILQ_INIT(&table->sleeping);
    TAILQ_INIT(&table->delayed);
    for (size_t i = 0; i < RATE_KINDS; i++)
        TAILQ_INIT(&table->paced[i]);
}

static bool is_allowed(enum request_state from, enum request_state to)
{
    switch (from) {
    case REQUEST_FREE:
        return to == REQUEST_NEW;
    case REQUEST_NEW:
        return to == REQUEST_ACTIVE || to == REQUEST_FREE;
    case REQUEST_ACTIVE:
        return to != REQUEST_ACTIVE && to != REQUEST_NEW;
    default:
        return to == REQUEST_ACTIVE;
    }
}

static struct request_queue *queue_of(struct request_table *table, enum request_state state)
{
    switch (state) {
    case REQUEST_IN_LINE:
        return &table->in_line;
    case REQUEST_PACED_OPERATIONS:
        return &table->paced[RATE_OPERATIONS];
    case REQUEST_PACED_BYTES:
        return &table->paced[RATE_BYTES];
    case REQUEST_THROTTLED:
        return &table->throttled;
    case REQUEST_HELD:
        return &table->held;
    case REQUEST_SLEEPING:
        return &table->sleeping;
    case REQUEST_DELAYED:
    case REQUEST_REPLY_DELAYED:
        return &table->delayed;
    default:
        return NULL;
    }
}

void request_set_state(struct request *request, enum request_state state)
{
    struct request_table *table = request->table;
    struct request_queue *old_queue = queue_of(table, request->state);
    struct request_queue *new_queue = queue_of(table, state);

    assert(is_allowed(request->state, state));
    if (old_queue)
        TAILQ_REMOVE(old_queue, request, queue_link);
    if (new_queue)
        TAILQ_INSERT_TAIL(new_queue, request, queue_link);
    if (request->state == REQUEST_NEW && state == REQUEST_ACTIVE) {
        LIST_INSERT_HEAD(&table->tags[request->tag % TAG_BUCKETS], request, tag_link);
        table->count++;
    } else if (request->state == REQUEST_ACTIVE && state == REQUEST_FREE) {
        LIST_REMOVE(request, tag_link);
        table->count--;
    }
    request->state = state;
}

struct request *request_new(struct request_table *table, struct buffer *bytes)
{
    struct request *request = LIST_FIRST(&table->pool->spare);

    if (request) {
        LIST_REMOVE(request, tag_link);
        table->pool->count--;
    } else {
        request = malloc(sizeof *request);
        if (!request)
            return NULL;
    }
    memset(request, 0, offsetof(struct request, in));
    request->table = table;
    request->session = table->session;
    request_set_state(request, REQUEST_NEW);
    if (bytes) {
        request->bytes = buffer_hold(bytes);
        /* Requests that share an input buffer are charged for it once. */
        if (bytes->borrowers++ == 0)
            table->bytes += bytes->capacity;
    }
    return request;
}

void request_free(struct request *request)
{
    struct request_pool *pool = request->table->pool;
    struct buffer *bytes = request->bytes;

    request_set_state(request, REQUEST_FREE);
    if (bytes) {
        if (--bytes->borrowers == 0)
            request->table->bytes -= bytes->capacity;
        buffer_release(bytes);
    }
    if (pool->count == MAX_SPARE_REQUESTS) {
        free(request);
        return;
    }
    LIST_INSERT_HEAD(&pool->spare, request, tag_link);
    pool->count++;
}

static bool is_clunked(const struct fid *fid)
{
    return fid && !fid->hashed;
}

bool request_is_repeatable(const struct request *request)
{
    const struct step *step = &request->step;

    return !request->next_flush && !is_clunked(step->fid) && !is_clunked(step->other_fid);
}

struct request *request_find(const struct request_table *table, uint16_t tag)
{
    struct request *request;

    LIST_FOREACH (request, &table->tags[tag % TAG_BUCKETS], tag_link) {
        if (request->tag == tag)
            break;
    }
    return request;
}
