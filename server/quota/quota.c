#include "server/quota/quota.h"

#include <assert.h>
#include <stdlib.h>

/* For this long an idle peer is remembered, in which its log's bucket fills again. */
#define IDLE_LIFETIME (PEER_LOG_BURST * SECOND)
/* Room for one largest request and one largest reply, so that every peer makes progress. */
#define ALWAYS_BUFFERED (2 * MIB)

enum {
    SHARE_FACTOR = 16,
    MAX_IDLE_PEERS = 4096,
    /* What a peer may have beyond its descriptors, for connections only. */
    SPARE_CONNECTIONS = 16,
    /* Beyond these bursts, one line a second for each peer, and ten for all. */
    PEER_LOG_BURST = 100,
    TOTAL_LOG_FACTOR = 10,
};

#define SHARE_OF(flag) "its share of " flag ", which leaves room for other peers"

static const struct {
    const char *total, *peer, *share;
} limit_names[RESOURCE_KINDS] = {
    [RESOURCE_CONNECTIONS] = {"--max-connections", "--max-peer-connections",
                              SHARE_OF("--max-connections")},
    [RESOURCE_DESCRIPTORS] = {"--max-total-descriptors (ulimit -n)", "--max-peer-descriptors",
                              SHARE_OF("--max-total-descriptors (ulimit -n)")},
    [RESOURCE_MEMORY] = {"--max-total-memory", "--max-peer-memory", SHARE_OF("--max-total-memory")},
    [RESOURCE_WATCHES] = {"--max-total-watches (fs.inotify.max_user_watches)", "--max-peer-watches",
                          SHARE_OF("--max-total-watches (fs.inotify.max_user_watches)")},
    [RESOURCE_INSTANCES] = {"--max-total-instances (fs.inotify.max_user_instances)",
                            "--max-peer-instances",
                            SHARE_OF("--max-total-instances (fs.inotify.max_user_instances)")},
};

void quota_init(struct quota *quota, const struct limits *limits)
{
    *quota =
        (struct quota){.limits = limits, .all.quota = quota, .mutex = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&quota->idle);
    inotify_limit_open(&quota->watches, "watches");
    inotify_limit_open(&quota->instances, "instances");
}

/* The kernel's limit that stands in for a total which is not set, or NULL. */
static struct inotify_limit *kernel_limit(const struct quota *quota, enum resource resource)
{
    if (quota->limits->total[resource])
        return NULL;
    return unconst(resource == RESOURCE_WATCHES ? &quota->watches : &quota->instances);
}

uint64_t quota_total(const struct quota *quota, enum resource resource)
{
    const struct inotify_limit *kernel = kernel_limit(quota, resource);

    return kernel ? kernel->share : quota->limits->total[resource];
}

static void free_meters(struct holder *holder)
{
    for (struct meter *meter = SLIST_FIRST(&holder->meters), *next; meter; meter = next) {
        next = SLIST_NEXT(meter, link);
        free(meter);
    }
}

/* Frees a peer that has been taken out of the idle list. */
static void forget(struct holder *peer)
{
    for (size_t i = 0; i < RESOURCE_KINDS; i++)
        assert(peer->used[i] == 0);
    assert(peer->buffered == 0);
    table_remove(&peer->quota->peers, &peer->entry);
    free_meters(peer);
    free(peer);
}

void quota_destroy(struct quota *quota)
{
    for (struct table_entry *entry; (entry = table_first(&quota->peers));)
        forget(CONTAINER_OF(entry, struct holder, entry));
    free_meters(&quota->all);
    inotify_limit_close(&quota->watches);
    inotify_limit_close(&quota->instances);
}

static bool is_in_debt(const struct holder *peer, uint64_t now)
{
    const struct meter *meter;

    SLIST_FOREACH(meter, &peer->meters, link)
    {
        for (size_t i = 0; i < RATE_KINDS; i++) {
            if (bucket_is_in_debt(&meter->buckets[i], now))
                return true;
        }
    }
    return false;
}

static void become_idle(struct holder *peer, uint64_t now)
{
    peer->idle_since = now;
    TAILQ_INSERT_TAIL(&peer->quota->idle, peer, idle_link);
}

/* Looks at one peer only, which keeps up, since each call of quota_join adds at most one. */
static void forget_oldest_if_done(struct quota *quota)
{
    struct holder *oldest = TAILQ_FIRST(&quota->idle);
    uint64_t now = clock_now();
    bool is_crowded =
        table_count(&quota->peers) > quota->all.used[RESOURCE_CONNECTIONS] + MAX_IDLE_PEERS;

    if (!oldest || (!is_crowded && now - oldest->idle_since < IDLE_LIFETIME))
        return;
    TAILQ_REMOVE(&quota->idle, oldest, idle_link);
    if (!is_crowded && is_in_debt(oldest, now))
        become_idle(oldest, now);
    else
        forget(oldest);
}

static struct holder *find_or_add(struct quota *quota, const struct holder_key *key)
{
    struct table_entry *entry = table_find(&quota->peers, key, sizeof *key);
    struct holder *peer;

    if (entry) {
        peer = CONTAINER_OF(entry, struct holder, entry);
        if (peer->references == 0)
            TAILQ_REMOVE(&quota->idle, peer, idle_link);
        return peer;
    }
    peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->quota = quota;
    peer->key = *key;
    if (table_add(&quota->peers, &peer->entry, &peer->key, sizeof peer->key) != 0) {
        free(peer);
        return NULL;
    }
    return peer;
}

struct holder *quota_join(struct quota *quota, const struct peer *peer, bool is_only_peer)
{
    struct holder_key key = {peer->kind, peer->uid, peer->cid, peer->address};

    pthread_mutex_lock(&quota->mutex);
    forget_oldest_if_done(quota);
    struct holder *holder = find_or_add(quota, &key);
    if (holder && holder->references++ == 0)
        holder->is_only_peer = is_only_peer;
    pthread_mutex_unlock(&quota->mutex);
    return holder;
}

void quota_leave(struct holder *peer)
{
    struct quota *quota = peer->quota;

    pthread_mutex_lock(&quota->mutex);
    if (--peer->references == 0)
        become_idle(peer, clock_now());
    pthread_mutex_unlock(&quota->mutex);
}

void quota_adjust(struct holder *peer, enum resource resource, int64_t change)
{
    peer->used[resource] += (uint64_t)change;
    peer->quota->all.used[resource] += (uint64_t)change;
}

void quota_adjust_buffered(struct holder *peer, int64_t change)
{
    peer->buffered += (uint64_t)change;
    peer->quota->all.buffered += (uint64_t)change;
}

/* A wish for more of a resource, and what is held without it. */
struct demand {
    enum resource resource;
    uint64_t amount;
    uint64_t own, all;
};

static const char *limit_in_the_way(const struct holder *peer, struct demand demand)
{
    uint64_t total = quota_total(peer->quota, demand.resource);
    uint64_t own_limit = peer->quota->limits->peer[demand.resource];

    if (demand.all + demand.amount > total)
        return limit_names[demand.resource].total;
    if (own_limit)
        return demand.own + demand.amount > own_limit ? limit_names[demand.resource].peer : NULL;
    if (!peer->is_only_peer && demand.own / SHARE_FACTOR >= total - demand.all)
        return limit_names[demand.resource].share;
    return NULL;
}

const char *quota_take(struct holder *peer, enum resource resource, uint64_t amount)
{
    /* Counted first, so that two threads cannot both take the last. */
    struct demand demand = {.resource = resource,
                            .amount = amount,
                            .own = atomic_fetch_add(&peer->used[resource], amount),
                            .all = atomic_fetch_add(&peer->quota->all.used[resource], amount)};
    struct inotify_limit *kernel = kernel_limit(peer->quota, resource);
    const char *limit = limit_in_the_way(peer, demand);

    if (limit && kernel) {
        inotify_limit_refresh(kernel);
        limit = limit_in_the_way(peer, demand);
    }
    if (limit)
        quota_adjust(peer, resource, -(int64_t)amount);
    return limit;
}

static struct demand demand_for(const struct holder *peer, enum resource resource, uint64_t amount)
{
    return (struct demand){resource, amount, peer->used[resource], peer->quota->all.used[resource]};
}

const char *quota_check_connection(const struct holder *peer)
{
    const char *limit = limit_in_the_way(peer, demand_for(peer, RESOURCE_CONNECTIONS, 1));
    struct demand socket = demand_for(peer, RESOURCE_DESCRIPTORS, 1);

    /* A peer that can open no more files must still be able to connect: to end a client, or to
     * replace the lost session that holds those files. */
    if (peer->quota->limits->peer[RESOURCE_DESCRIPTORS])
        socket.own -= MIN(socket.own, SPARE_CONNECTIONS);
    else
        socket.own /= 2;
    return limit ? limit : limit_in_the_way(peer, socket);
}

bool quota_may_buffer(const struct holder *peer, uint64_t bytes)
{
    struct demand demand = demand_for(peer, RESOURCE_MEMORY, bytes);
    uint64_t buffered = peer->buffered;

    demand.own += buffered;
    demand.all += peer->quota->all.buffered;
    return buffered < ALWAYS_BUFFERED || !limit_in_the_way(peer, demand);
}

bool quota_may_log(struct holder *peer, uint64_t *dropped)
{
    struct bucket *own = &peer->log_lines;
    struct bucket *all = &peer->quota->all.log_lines;

    pthread_mutex_lock(&peer->quota->mutex);
    uint64_t now = clock_now();
    bucket_fill(own, 1, PEER_LOG_BURST, now);
    bucket_fill(all, TOTAL_LOG_FACTOR, TOTAL_LOG_FACTOR * PEER_LOG_BURST, now);
    bool allowed = !bucket_is_in_debt(own, now) && !bucket_is_in_debt(all, now);
    if (allowed) {
        bucket_book(own, 1);
        bucket_book(all, 1);
    }
    *dropped = peer->dropped_lines;
    peer->dropped_lines = allowed ? 0 : peer->dropped_lines + 1;
    pthread_mutex_unlock(&peer->quota->mutex);
    return allowed;
}
