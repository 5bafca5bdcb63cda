#include "server/session/pacing.h"

#include "server/session/operation.h"

/* A third of the silence after which ninepin-mount takes a server for dead. */
#define LONGEST_SILENCE (5 * SECOND)
#define SHORTEST_COPY (64 * KIB)

static const struct export *export_of(const struct request *request)
{
    return request->step.fid->attachment->export;
}

/* What the step costs of the rate that it has come to, or 0 if there is no such rate. */
static uint64_t cost_of(const struct step *step)
{
    const struct rates *rates = &step->rules->rates;

    if (!rates->peer[step->next_rate] && !rates->total[step->next_rate])
        return 0;
    if (step->next_rate == RATE_BYTES)
        return step->transfer;
    /* A clunk gives resources back, and Tresume is part of a handshake that has a deadline. */
    return step->operation->flags & (CLUNKS | UNCHAINED) ? 0 : 1;
}

/* For the request that is first in its queue, or would be. Books it, unless it is booked. */
static uint64_t time_to_wait(struct request *request)
{
    struct step *step = &request->step;
    struct holder *peer = request->session->usage.peer;
    struct booking *booking = &request->session->bookings[step->next_rate];
    const struct rules *newest = export_of(request)->rules;

    if (!step->is_booked)
        *booking =
            rate_book(peer, export_of(request), &newest->rates, step->next_rate, cost_of(step));
    step->is_booked = true;
    return rate_wait(peer, booking, &newest->rates);
}

static void pass_rate(struct step *step)
{
    step->is_booked = false;
    step->next_rate++;
}

bool pacing_delays(struct request *request)
{
    struct session *session = request->session;
    struct step *step = &request->step;

    for (; step->next_rate < RATE_KINDS; pass_rate(step)) {
        if (cost_of(step) == 0)
            continue;
        if (TAILQ_EMPTY(&session->requests.paced[step->next_rate]) && time_to_wait(request) == 0)
            continue;
        if (!pacing_has_waiting(session))
            session->paced_since = clock_now();
        request_set_state(request, step->next_rate == RATE_BYTES ? REQUEST_PACED_BYTES
                                                                 : REQUEST_PACED_OPERATIONS);
        session_schedule(session);
        return true;
    }
    return false;
}

struct request *pacing_next_due(struct session *session, bool is_unheard)
{
    uint64_t now = clock_now();
    uint64_t soonest = UINT64_MAX;
    /* Without its ping, only a reply shows a mount that the server is alive. The
     * request that goes early stays booked, and later ones make up for it. */
    bool owes_reply =
        is_unheard && session->features && now - session->paced_since > LONGEST_SILENCE;

    for (size_t kind = RATE_KINDS; kind-- > 0;) {
        struct request *first = TAILQ_FIRST(&session->requests.paced[kind]);
        if (!first)
            continue;
        uint64_t wait = time_to_wait(first);
        if (wait == 0 || owes_reply) {
            pass_rate(&first->step);
            first->started = now; /* or it would pass for stuck, and its storage for slow */
            if (kind == RATE_BYTES || first->step.transfer == 0)
                session->paced_since = now;
            return first;
        }
        soonest = MIN(soonest, wait);
    }
    if (soonest < UINT64_MAX)
        session_retry_within(session, soonest);
    return NULL;
}

uint32_t pacing_limit_copy(const struct step *step, uint32_t length)
{
    const struct rates *rates = &step->rules->rates;
    const uint64_t limits[] = {rates->peer[RATE_BYTES], rates->total[RATE_BYTES]};

    for (size_t i = 0; i < ARRAY_LENGTH(limits); i++) {
        if (limits[i])
            length = (uint32_t)MIN(length, MAX(limits[i] / RATE_BURSTS_PER_SECOND, SHORTEST_COPY));
    }
    return length;
}

void pacing_settle(struct request *request, uint64_t moved)
{
    const struct step *step = &request->step;

    if (step->next_rate == RATE_KINDS && moved < step->transfer)
        rate_refund(request->session->usage.peer, export_of(request), step->transfer - moved);
}
