/* One event loop, with all that its sessions share. There is a shard for each CPU, and a session
 * stays on the one that it started on. A shard belongs to its event loop, apart from its atomics.
 *
 * Nothing is sent at once. Whoever changes a session schedules its transport, and the shard
 * services the scheduled transports after each batch of jobs, so that replies leave together. */
#pragma once

#include "server/auth/group_cache.h"
#include "server/session/counters.h"
#include "server/session/request.h"
#include "server/session/server_state.h"
#include "server/session/transport.h"

enum {
    SHARD_LEAST_CACHE = 4,
};

struct shard {
    struct executor executor;
    struct server *server; /* borrowed */
    struct buffer_pool buffers;
    struct request_pool requests;
    struct node_cache nodes;
    struct group_cache groups;
    struct work_queue general_queue; /* for work on no exported file system */
    struct work_queue account_queue; /* for user look-ups, since the name service may hang */
    LIST_HEAD(, session) sessions;
    TAILQ_HEAD(, transport) scheduled;
    struct log_limit log_limit;
    struct counters ended_counters;     /* the sum over the sessions that have ended */
    uint64_t operations[UINT8_MAX + 1]; /* how many of each type have started */
    atomic_size_t session_count;        /* including those on their way from the main thread */

    /* What the main thread posts: see server/server.c. */
    struct job close_all, stop, mounts_changed;
    atomic_bool mounts_change_posted;

    struct job park;         /* posted by shard_park_all */
    struct job resize_cache; /* posted by shard_fit_caches */
    atomic_bool resize_posted;
};

/* These two are for the main thread, while the event loop does not run. `cached_descriptors` is the
 * limit of the node cache. */
int shard_init(struct shard *shard, struct server *server, size_t cached_descriptors);
void shard_destroy(struct shard *shard);

/* On the main thread. Returns when every event loop has stopped between two jobs; until
 * shard_unpark_all, the caller then stands in for them all. Work that is offloaded goes on. */
void shard_park_all(struct server *server);
void shard_unpark_all(struct server *server);

/* Any thread. The sessions of all shards. */
size_t shard_total_sessions(const struct server *server);

/* On any shard's event loop, after the descriptors that clients hold have changed. Keeps the node
 * caches well within the rest, so that those never take what was left for other peers. */
void shard_fit_caches(struct server *server);

/* Has the transport's `service` called after this batch of jobs. */
static inline void shard_schedule(struct shard *shard, struct transport *transport)
{
    if (!transport->scheduled)
        TAILQ_INSERT_TAIL(&shard->scheduled, transport, link);
    transport->scheduled = true;
}

/* For a transport that frees itself in its `service`. */
void shard_unschedule(struct shard *shard, struct transport *transport);
