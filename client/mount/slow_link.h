/* Tells a slow link from a busy machine, for the advice to use cache=fast. */
#pragma once

#include "client/rpc/session.h"

/* Whether a round trip takes over a millisecond; session->least_round_trip is then the figure. If
 * the trips so far leave doubt it makes more, as session_call does, for up to half a second. */
bool slow_link_detect(struct session *session);
