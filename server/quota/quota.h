/* What each peer holds of the server's resources, what all hold together, and whether there is room
 * for more. A peer is a local uid, an address or a CID, with all its connections.
 *
 * Nothing can be taken back from a client. So unless a limit for each peer is set, a peer may take
 * more only while it holds less than 16 times what is free (the "dynamic threshold" of packet
 * switches). A peer that is alone gets 94%, and the next still finds some.
 *
 * Any thread. The counts are atomics, and the rest is under the quota's mutex. */
#pragma once

#include "common/table.h"
#include "server/config/settings.h"
#include "server/quota/bucket.h"
#include "server/quota/inotify_limit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* The buckets of one holder on one export: see rate.h. */
struct meter {
    SLIST_ENTRY(meter) link;
    const void *export;
    struct bucket buckets[RATE_KINDS];
};

/* One peer, or all of them. */
struct holder {
    struct quota *quota;
    atomic_uint_fast64_t used[RESOURCE_KINDS];
    /* Bytes of requests and replies on their way. They are apart from RESOURCE_MEMORY, because
     * waiting frees them: they may delay a request, but must never make one fail. */
    atomic_uint_fast64_t buffered;
    SLIST_HEAD(, meter) meters;

    /* Private. */
    struct bucket log_lines;
    uint64_t dropped_lines;
    bool is_only_peer;
    unsigned references;
    uint64_t idle_since;
    TAILQ_ENTRY(holder) idle_link;
    struct table_entry entry;
    struct holder_key {
        uint32_t kind, uid, cid;
        struct in6_addr address;
    } key;
};

struct quota {
    const struct limits *limits; /* borrowed */
    struct holder all;
    pthread_mutex_t mutex;

    /* Private. */
    struct inotify_limit watches, instances; /* for where `limits` has no total */
    struct table peers;
    TAILQ_HEAD(, holder) idle; /* without connections; the oldest first */
};

/* Before the sandbox. defaults_fill_in must have been called by the time that a peer joins. */
void quota_init(struct quota *quota, const struct limits *limits);
/* Every peer must have left. */
void quota_destroy(struct quota *quota);

uint64_t quota_total(const struct quota *quota, enum resource resource);

/* Returns the peer's holder, with a reference, or NULL. `is_only_peer`: the server can have no
 * other, so no room is left for one. */
struct holder *quota_join(struct quota *quota, const struct peer *peer, bool is_only_peer);
/* The holder stays for a while, so that connecting anew escapes no rate. */
void quota_leave(struct holder *peer);

/* Counts a change, whatever the limits say. */
void quota_adjust(struct holder *peer, enum resource resource, int64_t change);
void quota_adjust_buffered(struct holder *peer, int64_t change);

/* Counts the amount and returns NULL, or else returns the limit in the way, as a phrase to follow
 * "it would exceed". */
const char *quota_take(struct holder *peer, enum resource resource, uint64_t amount);
/* Likewise for a new connection, but counts nothing. */
const char *quota_check_connection(const struct holder *peer);
/* Whether that many more bytes may be buffered. A peer that buffers little always may. */
bool quota_may_buffer(const struct holder *peer, uint64_t bytes);

/* Whether another attach or disconnect of the peer may be logged. If so, `dropped` is how many of
 * its lines were not, since the last one. */
bool quota_may_log(struct holder *peer, uint64_t *dropped);
