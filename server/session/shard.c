#include "server/session/shard.h"

void shard_unschedule(struct shard *shard, struct transport *transport)
{
    if (transport->scheduled)
        TAILQ_REMOVE(&shard->scheduled, transport, link);
    transport->scheduled = false;
}

/* Returns whether some transport has more to do at once. */
static bool service_transports(struct executor *executor)
{
    struct shard *shard = CONTAINER_OF(executor, struct shard, executor);
    /* Those that are scheduled again meanwhile wait for the next turn. */
    TAILQ_HEAD(, transport) due = TAILQ_HEAD_INITIALIZER(due);

    /* The walks that have just ended may be the last, and an idle shard must not keep their
     * descriptors from the others. */
    if (shard->nodes.count > shard->nodes.limit)
        node_cache_trim(&shard->nodes, shard->nodes.limit);
    TAILQ_CONCAT(&due, &shard->scheduled, link);
    for (struct transport *transport = TAILQ_FIRST(&due), *next; transport; transport = next) {
        next = TAILQ_NEXT(transport, link);
        transport->scheduled = false;
        transport->ops->service(transport);
    }
    return !TAILQ_EMPTY(&shard->scheduled);
}

static void resize_cache(struct job *job)
{
    struct shard *shard = CONTAINER_OF(job, struct shard, resize_cache);

    shard->resize_posted = false;
    shard->nodes.limit = shard->server->cache_limit;
    node_cache_trim(&shard->nodes, shard->nodes.limit);
}

void shard_fit_caches(struct server *server)
{
    uint64_t total = server->limits.total[RESOURCE_DESCRIPTORS];
    uint64_t used = server->quota.all.used[RESOURCE_DESCRIPTORS];
    size_t room = (size_t)((total - MIN(total, used)) / server->shard_count);
    size_t wanted = MAX(MIN(room / 2, server->full_cache_limit), SHARD_LEAST_CACHE);
    size_t limit = server->cache_limit;

    /* Between a third and three quarters of the room it stays, or each open would move it. */
    if (limit == wanted || (limit >= room / 3 && limit <= room - room / 4))
        return;
    server->cache_limit = wanted;
    for (size_t i = 0; i < server->shard_count; i++) {
        struct shard *shard = &server->shards[i];
        if (!atomic_exchange(&shard->resize_posted, true))
            executor_post(&shard->executor, &shard->resize_cache);
    }
}

static void park(struct job *job)
{
    struct server *server = CONTAINER_OF(job, struct shard, park)->server;

    pthread_barrier_wait(&server->parking);
    pthread_barrier_wait(&server->parking);
}

void shard_park_all(struct server *server)
{
    for (size_t i = 0; i < server->shard_count; i++) {
        server->shards[i].park.finish = park;
        executor_post(&server->shards[i].executor, &server->shards[i].park);
    }
    pthread_barrier_wait(&server->parking);
}

void shard_unpark_all(struct server *server)
{
    pthread_barrier_wait(&server->parking);
}

int shard_init(struct shard *shard, struct server *server, size_t cached_descriptors)
{
    *shard = (struct shard){.server = server, .resize_cache.finish = resize_cache};
    work_queue_init(&shard->general_queue);
    work_queue_init(&shard->account_queue);
    TAILQ_INIT(&shard->scheduled);
    int error = executor_init(&shard->executor, service_transports);
    if (error)
        return error;
    shard->executor.busypoll.length = server->settings->poll_microseconds * MICROSECOND;
    return node_cache_init(&shard->nodes, shard->executor.base, cached_descriptors);
}

void shard_destroy(struct shard *shard)
{
    request_pool_empty(&shard->requests);
    group_cache_empty(&shard->groups);
    node_cache_destroy(&shard->nodes);
    buffer_pool_empty(&shard->buffers);
    executor_destroy(&shard->executor);
}

size_t shard_total_sessions(const struct server *server)
{
    size_t count = 0;

    for (size_t i = 0; i < server->shard_count; i++)
        count += server->shards[i].session_count;
    return count;
}
