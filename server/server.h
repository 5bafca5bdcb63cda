/* Sets up, starts and stops the state and the threads that serve all sessions. On the main thread.
 *
 * Call the functions in the order below. The first three log why, if they fail. */
#pragma once

#include "server/session/server_state.h"

/* Opens all that the sandbox will put out of reach. Borrows the settings. The inheritance may be
 * empty. Whatever it returns, server_close must follow. */
int server_open(struct server *server, const struct settings *settings, struct state *inheritance);
int server_drop_privilege(struct server *server);
/* Starts the threads. */
int server_start(struct server *server);

/* Call it when the host's mounts may have changed. Clients are told if that was in an export. */
void server_check_mounts(struct server *server);

void server_close_sessions(struct server *server);
/* Ends the threads. Returns false if, after `timeout` nanoseconds, some work still hangs; the
 * process must then exit without server_close. */
bool server_stop(struct server *server, uint64_t timeout);
void server_close(struct server *server);
