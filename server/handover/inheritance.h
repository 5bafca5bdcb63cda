/* What each server leaves with the monitor for its successor: its program, the text of its
 * configuration file, its listening sockets and the directories of its exports.
 *
 * The successor needs these before it enters its sandbox, when it must not yet listen to a process
 * that has served clients. So a server deposits them at its own start. On the main thread. */
#pragma once

#include "server/net/listener.h"
#include "server/state/state.h"

/* Writes what this server has opened. Returns a descriptor that the state borrows, for the caller
 * to close afterwards, or -1. */
int inheritance_write(struct state *state, const struct listeners *listeners);

/* For a successor. What these return borrows from the state, which must outlive the server. */
struct state_bytes inheritance_config(struct state *state);
/* As export_open, unless the predecessor had the export. Accepts an empty state. */
int inheritance_open_export(struct export *export, bool may_be_missing, struct state *state);
/* Offers the sockets to listeners_open. */
int inheritance_offer_listeners(struct state *state, struct listeners *listeners);
/* Logs the exports and sockets that this server no longer has. */
void inheritance_log_dropped(struct state *state, const struct listeners *listeners);
/* Closes the descriptors that have not been taken. */
void inheritance_close_rest(struct state *state);

/* For the monitor. */
int inheritance_program(struct state *state);
/* Removes the socket files that `state` has and `kept` lacks. */
void inheritance_remove_sockets(struct state *state, struct state *kept);
