/* The bookkeeping of Tchain, a request that runs several operations in turn and collects their
 * replies. dispatch.c runs the steps. On the session's event loop. */
#pragma once

#include "server/session/request.h"

/* Checks the Tchain in `in`, and makes the chain active. Returns 0 or a negative errno. */
int chain_begin(struct request *request);
/* For a chain that a predecessor has begun, whose present step is in `in`. Borrows `rest`, and
 * copies the replies so far. Returns 0 or a negative errno. */
int chain_continue(struct request *request, struct p9_payload rest, struct p9_payload replies);
/* Decodes the next step into `in`. Returns as chain_reserve does. */
int chain_next_step(struct request *request);
/* Records `out` as the current step's reply. Returns true if another step is to run; otherwise
 * `out` becomes the Rchain. */
bool chain_record_reply(struct request *request);
/* Makes sure that the current step's reply can be recorded. Returns 0, -EMSGSIZE or -ENOMEM. */
int chain_reserve(struct request *request, uint32_t payload_room);
/* Whether the request is a chain with a large buffer, which only its end frees. */
bool chain_holds_memory(const struct request *request);
/* Whether other chains hold so many replies that this one should not start on a large one. */
bool chain_must_wait(const struct request *request);
/* Accepts a request that is no chain. */
void chain_release(struct request *request);
