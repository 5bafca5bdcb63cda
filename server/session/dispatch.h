/* Drives a request through its operation's prepare, work and finish, and through the states of
 * request.h, until its reply is queued. On the session's event loop.
 *
 * Every function may end and free the request, so the caller must not use it afterwards. */
#pragma once

#include "server/session/request.h"

/* Runs the operation of an ACTIVE request, or those of a Tchain, when its turn comes. */
void dispatch_start(struct request *request);
/* Starts the requests whose turn has come: see order.h. */
void dispatch_advance(struct session *session);
/* Runs an ACTIVE request that was waiting in a predecessor, from its present step. */
void dispatch_restart(struct request *request);
/* Ends an ACTIVE request that runs no operation, with `out` or else with Rlerror. */
void dispatch_reply(struct request *request, int error);

/* Lets a SLEEPING request go on, as if its prepare had just returned `next`. */
void dispatch_wake(struct request *request, int next);
/* Lets a request go on that is PACED, THROTTLED, HELD, DELAYED or REPLY_DELAYED. */
void dispatch_resume(struct request *request);

/* Ends a request that is only waiting: silently, or with EINTR if it is committed. One whose work
 * has started is left to finish. So is a committed one that waits just for its turn, as long as
 * there is a client to hear the result. */
void dispatch_cancel(struct request *request);
