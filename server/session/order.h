/* The order in which a session's changes run, under P9_FEATURE_ORDER.
 *
 * It is a fair readers-writer lock. A Tordered runs alone, after every Tordered, Twrite and Tappend
 * that arrived before it. A Twrite or Tappend waits only for the Tordered before it. All other
 * requests pass by. On the session's event loop. */
#pragma once

#include "server/session/request.h"

/* For an ACTIVE request that has just arrived. Returns true if it may start. Otherwise it is
 * IN_LINE, until order_take_next returns it. */
bool order_admit(struct request *request);
/* The next request whose turn has come, now ACTIVE, or NULL. A paused session's line stands. */
struct request *order_take_next(struct session *session);
/* For a request that had its `turn` in a predecessor. Comes before any order_admit. */
void order_rejoin(struct request *request);
/* For any request, as it ends. */
void order_leave(struct request *request);
