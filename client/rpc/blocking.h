/* Calls that return only when they are done, built on the asynchronous ones of rpc.h.
 *
 * These functions run the rpc's event loop while they wait, so other calls and timers make progress
 * meanwhile. They are for the rpc's thread, and must not be used inside a callback of that loop.
 * Their arguments are borrowed until they return. */
#pragma once

#include "client/rpc/rpc.h"

/* Makes one call, and returns its error as described at rpc_done_fn. `reply` and `destination` may
 * be NULL. Strings in `reply` are not valid, nor is its payload unless that went to
 * `destination`. */
int blocking_call(struct rpc *rpc, const struct p9_message *request, struct p9_message *reply,
                  void *destination);

/* Copies what it needs out of a borrowed reply. Returns 0 or a negative errno. */
typedef int blocking_reader_fn(const struct p9_message *reply, void *context);

/* For a reply with strings: if the call succeeds, returns what `reader` does. */
int blocking_call_with_reader(struct rpc *rpc, const struct p9_message *request,
                              blocking_reader_fn *reader, void *context);

/* Waits until every call on the rpc has had its callback. */
void blocking_drain(struct rpc *rpc);
