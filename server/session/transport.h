/* The seam between a session and whatever carries its messages.
 *
 * A session reaches its client only through these callbacks, and knows nothing of sockets, framing
 * or readiness. server/net/connection.c implements them, and passes requests in through intake.h.
 * The transport owns its session. All of it runs on the shard's event loop. */
#pragma once

#include "common/buffer.h"
#include "proto/message.h"

#include <stdbool.h>
#include <sys/queue.h>

/* Embedded in the implementation's own struct. Starts zeroed apart from `ops`. */
struct transport {
    const struct transport_ops *ops;

    /* The shard's: see shard_schedule. */
    bool scheduled;
    TAILQ_ENTRY(transport) link;
};

struct transport_ops {
    /* Queues a reply. `owner`, which may be NULL, contains the payload, and is held for as long as
     * that is needed. Returns 0 or -ENOMEM. */
    int (*send)(struct transport *transport, const struct p9_message *reply, struct buffer *owner);
    /* Whether so much is unsent that no large reply should be made yet. */
    bool (*is_congested)(const struct transport *transport);
    /* The client has been admitted, so --handshake-timeout no longer applies. */
    void (*end_handshake)(struct transport *transport);
    /* Stops all I/O and drops what is unsent. Called once; `send` is not called afterwards. */
    void (*close)(struct transport *transport);
    /* Called after the batch of jobs in which it was scheduled: sends, takes in requests, or winds
     * a closed session down. Only here may the transport free itself and its session. */
    void (*service)(struct transport *transport);
};
