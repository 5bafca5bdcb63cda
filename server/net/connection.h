/* The transport of one session over a socket or a pair of pipes: framing, batching of replies,
 * fairness and back-pressure. It implements server/session/transport.h.
 *
 * A connection belongs to its shard's event loop, owns its session, and frees both once the session
 * has wound down. */
#pragma once

#include "server/session/server_state.h"

struct session;

/* On the main thread. Hands a client to the shard with the fewest sessions, or logs why it is
 * refused. Either way it takes the descriptors, which may be the same, and the peer's account. */
void connection_accept(struct server *server, int input_fd, int output_fd, const struct peer *peer);

/* On the main thread, while the shards are parked. No limit applies. Returns NULL, or a started
 * session that has taken the descriptors and the peer's account; it is closed if memory ran out. */
struct session *connection_adopt(struct shard *shard, int input_fd, int output_fd,
                                 const struct peer *peer);
