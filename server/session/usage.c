#include "server/session/usage.h"

#include "server/session/chain.h"

/* Memory is counted in these, so that most requests touch no count that threads share. */
#define GRANULE (16 * KIB)
/* A session that buffers this much leaves the last quarter of the memory to those that do not. */
#define BUFFERS_MUCH (256 * KIB)

enum {
    FID_BYTES = 400, /* with its node, a short name, and malloc's overhead */
    RANGE_BYTES = 64,
};

static uint64_t descriptors_of(const struct session *session)
{
    const struct fid_table *fids = &session->fids;
    /* Those of unopened nodes are a cache, which makes way: see shard_fit_caches. */
    uint64_t files = fids->open_files + fids->open_nodes + 2 * fids->opening;
    uint64_t locks = session->lock_quota.descriptors + session->lock_quota.spares + fids->locking;
    uint64_t own = 1 + (session->marker_fd >= 0 ? 1U : 0U) + watcher_is_started(&fids->watcher);

    return files + locks + own;
}

static uint64_t memory_of(const struct session *session)
{
    const struct fid_table *fids = &session->fids;

    return sizeof *session + table_count(&fids->fids) * FID_BYTES + fids->xattr_bytes +
           session->lock_quota.ranges * RANGE_BYTES + fids->watcher.changes.wire_size;
}

/* What the session would hold with `more`. */
static inline uint64_t measure(const struct session *session, enum resource resource, uint64_t more)
{
    const struct fid_table *fids = &session->fids;

    switch (resource) {
    case RESOURCE_DESCRIPTORS:
        return descriptors_of(session) + more;
    case RESOURCE_MEMORY:
        return roundup(memory_of(session) + more, GRANULE);
    case RESOURCE_WATCHES:
        return watcher_watch_count(&fids->watcher) + fids->watching + more;
    case RESOURCE_INSTANCES:
        return watcher_is_started(&fids->watcher) + more;
    default:
        return 1;
    }
}

const char *usage_check_connection(struct server *server, const struct peer *peer)
{
    struct holder *holder = quota_join(&server->quota, peer, server->has_one_client);

    if (!holder)
        return "the memory that is left";
    const char *limit = quota_check_connection(holder);
    quota_leave(holder);
    return limit;
}

static bool may_buffer(const struct usage *usage, uint64_t bytes)
{
    uint64_t margin = usage->buffered >= BUFFERS_MUCH ? usage->peer->buffered / 3 : 0;

    return quota_may_buffer(usage->peer, bytes + margin);
}

static inline void publish(struct session *session, enum resource resource)
{
    struct usage *usage = &session->usage;
    uint64_t held = measure(session, resource, 0);

    if (held == usage->counted[resource])
        return;
    quota_adjust(usage->peer, resource, (int64_t)(held - usage->counted[resource]));
    usage->counted[resource] = held;
    if (resource == RESOURCE_DESCRIPTORS)
        shard_fit_caches(session->server);
}

void usage_publish(struct session *session, size_t transport_bytes)
{
    struct usage *usage = &session->usage;
    const struct request_table *requests = &session->requests;
    uint64_t buffered = transport_bytes + requests->bytes + requests->reply_bytes +
                        requests->chain_bytes + requests->count * sizeof(struct request);

    publish(session, RESOURCE_DESCRIPTORS);
    publish(session, RESOURCE_MEMORY);
    publish(session, RESOURCE_WATCHES);
    publish(session, RESOURCE_INSTANCES);
    buffered -= buffered % GRANULE;
    if (buffered != usage->buffered)
        quota_adjust_buffered(usage->peer, (int64_t)(buffered - usage->buffered));
    usage->buffered = buffered;
    usage->must_drain = buffered >= BUFFERS_MUCH && !may_buffer(usage, 0);
}

const char *usage_claim(struct session *session, enum resource resource, uint64_t amount)
{
    struct usage *usage = &session->usage;
    uint64_t wanted = measure(session, resource, amount);

    if (wanted <= usage->counted[resource])
        return NULL;
    const char *limit = quota_take(usage->peer, resource, wanted - usage->counted[resource]);
    if (limit)
        return limit;
    usage->counted[resource] = wanted;
    if (resource == RESOURCE_DESCRIPTORS)
        shard_fit_caches(session->server);
    return NULL;
}

const char *usage_claim_fid(struct session *session)
{
    return usage_claim(session, RESOURCE_MEMORY, FID_BYTES);
}

bool usage_claim_buffer(struct session *session, size_t bytes)
{
    struct usage *usage = &session->usage;

    if (!may_buffer(usage, bytes))
        return false;
    quota_adjust_buffered(usage->peer, (int64_t)bytes);
    usage->buffered += bytes;
    return true;
}

bool usage_claim_reply(struct request *request)
{
    /* One that holds memory, or keeps writes in line, must go on, or all that is held could be
     * waiting. */
    if (request->step.room < USAGE_LARGE_BUFFER || request->bytes || chain_holds_memory(request) ||
        request->turn != TURN_NONE)
        return true;
    if (usage_claim_buffer(request->session, request->step.room))
        return true;
    session_retry_soon(request->session);
    return false;
}
