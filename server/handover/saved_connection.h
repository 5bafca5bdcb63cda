/* A session's connection in a state: its descriptors, what has been read of further messages, and
 * the replies that are unsent. On the main thread, while the shards are parked. */
#pragma once

#include "server/session/session.h"

void saved_connection_write(struct state *state, unsigned field, const struct session *session);
/* Returns as connection_adopt does. */
struct session *saved_connection_read(const struct record *parent, unsigned field,
                                      struct shard *shard, const struct peer *peer);
