/* What a transport calls on its session: taking in requests, flow control, and winding down.
 * Tflush is handled here too. On the session's event loop. */
#pragma once

#include "server/session/session.h"

enum {
    INTAKE_HANDSHAKE_MESSAGE = 8192, /* enough for a Tattach with the longest path */
};

/* Whether the peer has yet to show that it may attach, and so gets few and small messages. */
static inline bool intake_is_restricted(const struct session *session)
{
    return !session->is_admitted && session->peer.kind != PEER_INHERITED;
}

/* The size above which a message is a protocol error. */
uint32_t intake_max_message(const struct session *session);

/* Whether the session's limits leave room for another request. `is_allocated` says that its buffer
 * exists already, so that waiting would save no memory. */
bool intake_has_room(struct session *session, bool is_allocated);

/* Whether a message of this type may start now. If not, it must be offered again when
 * intake_has_room next says yes: a Tversion first cancels all other requests and waits for them. */
bool intake_may_start(struct session *session, uint8_t type);

/* Takes a NEW request. `decode_error` is the result of decoding `in`; `now` is from clock_now. */
void intake_start(struct request *request, int decode_error, uint64_t now);

/* To be called at each service, after sending. Lets delayed, paced and throttled requests go on. */
void intake_resume(struct session *session);

/* To be called at each service of a closed session. Releases what can be released, and returns true
 * once nothing is left but to call session_free. */
bool intake_wind_down(struct session *session);
