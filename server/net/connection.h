/* One client's byte stream: framing, batching, fairness and back-pressure. Belongs to its shard.
 *
 * Nothing here acts at once. Whoever changes a connection's state touches it, and the shard
 * services the touched connections after each batch of jobs, so a batch of replies leaves in one
 * call. */
#pragma once

#include "proto/framer.h"
#include "proto/placement.h"
#include "server/server.h"
#include "server/session/request.h"

struct connection {
    struct shard *shard;
    struct peer peer;
    uint64_t id;
    uint64_t opened_at;
    uint32_t msize;                 /* 0 before Tversion */
    unsigned dialect;               /* its version, or 0 for plain 9P2000.L */
    uint64_t features;              /* enum p9_feature */
    uint8_t secret[P9_SECRET_SIZE]; /* by which its successor names it; all zero before Tresume */
    int marker;                     /* see presence.h; -1 if it has none */
    bool warned_of_limit;
    bool closed; /* it lingers until its work has ended */
    struct request_table requests;
    struct request *changes_request; /* the Tchanges in flight, or NULL */
    struct fid_table fids;
    struct node_tree nodes;
    struct lock_quota lock_quota;
    struct deferred_close closes;
    struct counters counters;
    LIST_ENTRY(connection) link;

    /* Private. */
    struct job arrival;
    struct stream stream;
    struct p9_framer framer;
    struct p9_thresholds thresholds;
    struct event *readable, *writable, *tick, *deadline;
    struct request *receiving; /* its payload is still arriving */
    bool expects_bulk;         /* the last message had a separate payload */
    bool has_backlog;          /* whole messages may be waiting in the input buffer */
    bool reading, send_blocked, resetting, touched;
    TAILQ_ENTRY(connection) touched_link;
};

/* Any thread. Takes the descriptors and the peer's account, unless it fails. */
int connection_open(struct shard *shard, int input_fd, int output_fd, const struct peer *peer);
void connection_close(struct connection *connection);
/* Closes it, and logs the reason. */
void connection_drop(struct connection *connection, const char *reason);

void connection_touch(struct connection *connection);
/* Returns whether some connection has more to do at once. */
bool connection_service_all(struct shard *shard);

/* Queues a reply, and holds `owner` for as long as it needs the payload. Returns 0 or -ENOMEM. */
int connection_send(struct connection *connection, const struct p9_message *reply,
                    struct buffer *owner);
/* Whether so much is unsent that bulk replies should not be made yet. */
bool connection_is_congested(const struct connection *connection);

/* Has the parked requests tried again in a few milliseconds. */
void connection_tick_soon(struct connection *connection);
/* Lifts the deadline for the handshake. */
void connection_end_handshake(struct connection *connection);

/* A line about this client; a flood of them is cut short. */
void connection_log(struct connection *connection, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void connection_trace(const struct connection *connection, const char *arrow,
                      const struct p9_message *message);
