/* Delays requests for --max-iops and --max-rate. On the session's event loop.
 *
 * Before its first work, a step passes the rate of operations and then that of bytes. A session has
 * a queue for each, so a request that moves no data does not wait behind those that do. Only the
 * first of a queue is booked, so connections that share a rate take turns, however many requests
 * each has waiting. The socket is read on meanwhile, and Tflush and pings are answered. */
#pragma once

#include "server/session/session.h"

static inline bool pacing_applies(const struct step *step)
{
    return step->fid && rates_are_set(&step->rules->rates);
}

/* For an ACTIVE request. Returns false if its work may start, or else makes it wait. */
bool pacing_delays(struct request *request);

static inline bool pacing_has_waiting(const struct session *session)
{
    return !TAILQ_EMPTY(&session->requests.paced[RATE_OPERATIONS]) ||
           !TAILQ_EMPTY(&session->requests.paced[RATE_BYTES]);
}

/* Returns a waiting request for dispatch_resume. If none is due, it has the session serviced again
 * in time, and returns NULL. `is_unheard`: limits keep the socket from being read. */
struct request *pacing_next_due(struct session *session, bool is_unheard);

/* For an operation's prepare: shortens a copy to what the rate of bytes lets through at once. */
uint32_t pacing_limit_copy(const struct step *step, uint32_t length);
/* For its finish: of step.transfer, only `moved` bytes count. */
void pacing_settle(struct request *request, uint64_t moved);
