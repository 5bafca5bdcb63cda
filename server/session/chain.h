/* Tchain: one request that goes through several operations and collects their replies. On the loop.
 */
#pragma once

#include "server/session/request.h"

void chain_start(struct request *request);
/* Records the reply of the step that has ended, and starts the next. Returns true if there is none
 * to run: `out` is then the whole chain's reply. */
bool chain_continue(struct request *request);
/* Makes sure that the current step's reply can be recorded. Returns 0, -EMSGSIZE or -ENOMEM. */
int chain_reserve(struct request *request, uint32_t payload_room);
/* Whether other chains hold so many replies that this one should not start on a large one. */
bool chain_must_wait(const struct request *request);
void chain_release(struct request *request);
