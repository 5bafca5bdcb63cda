/* What a reply may say in answer to a given request. A server is not trusted, so every reply, and
 * every step of an Rchain, passes rpc_reply_check before a callback sees it.
 *
 * These are pure functions, for any thread. */
#pragma once

#include "proto/message.h"

/* Returns NULL if `reply` is Rlerror, or is of the request's type with no count above what was
 * asked for. Otherwise returns a static phrase that says what is wrong. */
const char *rpc_reply_check(const struct p9_message *request, const struct p9_message *reply);

/* The most payload that a reply to `request` may have. */
uint32_t rpc_reply_payload_limit(const struct p9_message *request);

/* The negative errno that an Rlerror stands for. Never -ENOTCONN. */
int rpc_reply_error(const struct p9_message *reply);

/* The number of bytes that an Rread, Rwrite or Rappend has moved. */
static inline uint32_t rpc_reply_io_count(const struct p9_message *reply)
{
    return reply->type == P9_RREAD ? reply->payload.count : reply->count;
}
