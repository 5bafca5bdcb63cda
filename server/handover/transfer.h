/* Moves sessions from one server to another through a state. On the main thread.
 *
 * A session can move when it is quiet: it takes in no requests, and those that it has are only
 * waiting. Each side parks its shards from the first half of its part to the second, so nothing
 * changes while the monitor decides. Until then both have the sessions' descriptors, and neither
 * uses them. */
#pragma once

#include "server/session/server_state.h"
#include "server/state/state.h"

/* Starts zeroed, apart from `is_follow_up`. */
struct outgoing {
    bool is_follow_up; /* the sender has been replaced already */
    size_t carried;    /* the bytes that the saved sessions' requests hold */
    struct state state;
    struct state_index sessions; /* those in the state */
};

/* Pauses all sessions, gives their work a moment to end, and saves the quiet ones. */
void transfer_save(struct outgoing *outgoing, struct server *server);
/* Lets go of the saved sessions if `is_committed`. All others go on. Frees `outgoing`. */
void transfer_finish_sending(struct outgoing *outgoing, struct server *server, bool is_committed);

/* Starts zeroed, and gets its state from passing_receive_state. */
struct incoming {
    struct state state;
    struct state_index matches;  /* of struct export_match */
    struct state_index arrivals; /* of struct arrival */
};

/* Returns 0 or a negative errno. transfer_finish_receiving must follow in any case. */
int transfer_restore(struct incoming *incoming, struct server *server);
/* Serves the restored sessions if `is_committed`, or else lets go of them. Frees `incoming`. */
void transfer_finish_receiving(struct incoming *incoming, struct server *server, bool is_committed);

/* What is left in a server that has been replaced. */
struct stragglers {
    size_t quiet, busy, hung;
};

/* With `prepares`, pauses each session unless its work hangs, since that may never end. Without,
 * has them all go on. */
struct stragglers transfer_survey(struct server *server, bool prepares);
