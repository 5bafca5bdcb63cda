/* The requests that a session takes along. On the main thread, while the shards are parked.
 *
 * A hand-over lets work end, but not requests that may wait for long: a Tchanges, a Tbarrier, a
 * Tlock, a read whose client takes no replies, and any that waits for a rate, its turn or a thread.
 * Their present step has had no effect, so it is saved as its message and starts again. A chain
 * keeps the replies of its earlier steps. */
#pragma once

#include "server/session/session.h"

/* Those that have been read, all NEW. Starts zeroed. */
struct saved_requests {
    struct state_index started;
    struct state_index in_line; /* see order.h */
};

bool saved_requests_can_take(const struct request *request);

/* Each of the session's requests must pass saved_requests_can_take. */
void saved_requests_write(struct state *state, unsigned field, const struct session *session);
void saved_requests_read(const struct record *parent, unsigned field, struct session *session,
                         struct saved_requests *requests);
/* Starts them if `is_committed`, or else frees them. Frees the indexes. */
void saved_requests_settle(struct saved_requests *requests, bool is_committed);
