#include "server/session/order.h"

#include "server/session/session.h"

static enum order_turn turn_needed_by(const struct request *request)
{
    if (!(request->session->features & P9_FEATURE_ORDER))
        return TURN_NONE;
    if (request->in.type == P9_TORDERED)
        return TURN_EXCLUSIVE;
    bool writes = request->in.type == P9_TWRITE || request->in.type == P9_TAPPEND;
    return writes ? TURN_SHARED : TURN_NONE;
}

static bool take_turn(struct request *request)
{
    size_t *turns = request->session->requests.turns;
    enum order_turn turn = turn_needed_by(request);

    if (turns[TURN_EXCLUSIVE] > 0 || (turn == TURN_EXCLUSIVE && turns[TURN_SHARED] > 0))
        return false;
    request->turn = turn;
    turns[turn]++;
    return true;
}

bool order_admit(struct request *request)
{
    if (turn_needed_by(request) == TURN_NONE)
        return true;
    if (TAILQ_EMPTY(&request->session->requests.in_line) && take_turn(request))
        return true;
    request_set_state(request, REQUEST_IN_LINE);
    return false;
}

/* A session that is ending cancels its requests in any order, so none may start in a gap. */
struct request *order_take_next(struct session *session)
{
    struct request *request = TAILQ_FIRST(&session->requests.in_line);

    if (!request || session->state != SESSION_OPEN || session->is_paused || !take_turn(request))
        return NULL;
    request_set_state(request, REQUEST_ACTIVE);
    return request;
}

void order_rejoin(struct request *request)
{
    if (request->turn != TURN_NONE)
        request->session->requests.turns[request->turn]++;
}

void order_leave(struct request *request)
{
    if (request->turn != TURN_NONE)
        request->session->requests.turns[request->turn]--;
}
