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

/* These two are for the main thread, while the shards are parked. */

/* Saves the connection of a session: its descriptors, what has been read of further messages, and
 * the replies that are unsent. */
void connection_save(struct state *state, unsigned field, const struct session *session);
/* Returns a started session that has taken the peer's account, or NULL. No limit applies. */
struct session *connection_restore(const struct record *parent, unsigned field, struct shard *shard,
                                   const struct peer *peer);
