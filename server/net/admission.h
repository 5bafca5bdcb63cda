/* Whether the server takes another connection of a peer. On the main thread. */
#pragma once

#include "server/session/server_state.h"

/* Logs why not. */
bool admission_allows(struct server *server, const struct peer *peer);
