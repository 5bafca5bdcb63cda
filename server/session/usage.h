/* A session's part in its peer's quota (server/quota/quota.h). On the session's event loop.
 *
 * What a session holds is not tracked call by call. It is measured from the session's own tables
 * and published at each service, so nothing can leak, and a restored session counts by itself.
 * Whoever is about to take more first claims it, which counts until the next measurement. */
#pragma once

#include "server/session/session.h"

/* Below this, a request or a reply is too small to wait for memory. */
#define USAGE_LARGE_BUFFER (16 * KIB)

/* Any thread. NULL if the peer may have another connection, or else the limit in the way. */
const char *usage_check_connection(struct server *server, const struct peer *peer);

/* `transport_bytes`: what the transport has yet to send, and has made room to receive. */
void usage_publish(struct session *session, size_t transport_bytes);

/* Returns NULL, or the limit in the way, for step_refuse. */
const char *usage_claim(struct session *session, enum resource resource, uint64_t amount);
/* Claims the memory of one more fid. */
const char *usage_claim_fid(struct session *session);
/* Returns false if a large request or reply has to wait. Nothing signals the end of that. */
bool usage_claim_buffer(struct session *session, size_t bytes);
/* The same for step.room, but a refusal starts the retry timer. */
bool usage_claim_reply(struct request *request);
