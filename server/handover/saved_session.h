/* One session in a state, with its connection. On the main thread, while the shards are parked.
 *
 * Whatever is added to a session, and must outlive a hand-over, needs a field here or in one of the
 * modules that this one calls. server/state/state.h says how. */
#pragma once

#include "server/handover/saved_fids.h"
#include "server/handover/saved_requests.h"

/* A restored session that is not yet the receiver's. */
struct arrival {
    struct session *session;
    struct fid_chores chores;
    struct saved_requests requests;
};

/* Adds an item to the list that is being written. Returns false, and adds nothing, if the session
 * cannot be saved just now. */
bool saved_session_write(struct state *state, struct session *session);
/* Fills a zeroed arrival. Unless that stays without a session, saved_session_settle must follow,
 * also if the state gets an error. Nothing that the sender could notice is touched until then. */
void saved_session_read(struct arrival *arrival, const struct record *item, struct server *server,
                        const struct state_index *matches);
/* Starts to serve the session if `is_committed`, or else lets go of it. */
void saved_session_settle(struct arrival *arrival, bool is_committed);

/* Adds to a total: the receiver of a transfer has counted some itself. */
void saved_counters_read(const struct record *parent, unsigned field, struct counters *total);
void saved_counters_write(struct state *state, unsigned field, const struct counters *counters);
