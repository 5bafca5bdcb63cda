/* The requests that a session takes along. On the main thread, while the shards are parked.
 *
 * A hand-over lets work end, but not requests that may wait for ever: a Tchanges, a Tbarrier, a
 * Tlock, or a read whose client takes no replies. Their present step has had no effect, so it is
 * saved as its message and starts again. A chain keeps the replies of its earlier steps. */
#pragma once

#include "server/session/session.h"

bool saved_requests_can_take(const struct request *request);

/* Each of the session's requests must pass saved_requests_can_take. */
void saved_requests_write(struct state *state, unsigned field, const struct session *session);
/* Adds them to `requests`, as NEW. */
void saved_requests_read(const struct record *parent, unsigned field, struct session *session,
                         struct state_index *requests);
/* Starts them if `is_committed`, or else frees them. Frees the index. */
void saved_requests_settle(struct state_index *requests, bool is_committed);
