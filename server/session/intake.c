#include "server/session/intake.h"

#include "server/session/dispatch.h"
#include "server/session/pacing.h"

#include <errno.h>

/* Stands in for --max-memory while the client is slow to take its replies. */
#define MAX_BYTES_WHEN_THROTTLED (16 * MIB)

enum {
    RESUMED_PER_TURN = 64,
    PACED_PER_TURN = 4, /* few, so that the sessions that share a rate get alike */
    HANDSHAKE_REQUESTS = 8,
};

uint32_t intake_max_message(const struct session *session)
{
    if (!session->msize)
        return P9_MSIZE_MIN;
    return intake_is_restricted(session) ? MIN(session->msize, INTAKE_HANDSHAKE_MESSAGE)
                                         : session->msize;
}

bool intake_has_room(struct session *session, bool is_allocated)
{
    const struct limits *limits = &session->server->limits;
    const struct request_table *requests = &session->requests;
    uint64_t max_bytes = limits->memory;

    if (session->state == SESSION_RESETTING && requests->count == 0)
        session->state = SESSION_OPEN;
    if (!TAILQ_EMPTY(&requests->throttled))
        max_bytes = MIN(max_bytes, MAX_BYTES_WHEN_THROTTLED);
    if (requests->count >= HANDSHAKE_REQUESTS && intake_is_restricted(session))
        return false;
    return session->state == SESSION_OPEN && !session->is_paused &&
           requests->count < limits->requests &&
           (is_allocated || (requests->bytes < max_bytes && !session->usage.must_drain));
}

static void cancel_all(struct request_table *table)
{
    for (size_t i = 0; i < TAG_BUCKETS; i++) {
        /* Ending one request can end others, so the walk starts over when the count changes. */
        struct request *request = LIST_FIRST(&table->tags[i]);
        while (request) {
            size_t count = table->count;
            dispatch_cancel(request);
            request =
                table->count == count ? LIST_NEXT(request, tag_link) : LIST_FIRST(&table->tags[i]);
        }
    }
}

bool intake_may_start(struct session *session, uint8_t type)
{
    if (type != P9_TVERSION || session->requests.count == 0)
        return true;
    session->state = SESSION_RESETTING;
    cancel_all(&session->requests);
    return false;
}

static void flush(struct request *request)
{
    struct request *target = request_find(&request->session->requests, request->in.oldtag);

    request->out.type = P9_RFLUSH;
    request->out.payload = (struct p9_payload){0};
    if (!target || target == request) {
        dispatch_reply(request, 0);
        return;
    }
    struct request *last = target;
    while (last->next_flush)
        last = last->next_flush;
    last->next_flush = request;
    request_set_state(request, REQUEST_FLUSHING);
    dispatch_cancel(target);
}

void intake_start(struct request *request, int decode_error, uint64_t now)
{
    struct session *session = request->session;

    request->tag = request->in.tag;
    request->started = now;
    if (request_find(&session->requests, request->tag)) {
        session_drop(session, "it used a tag that was in use");
        request_free(request);
        return;
    }
    request_set_state(request, REQUEST_ACTIVE);
    if (session->requests.count == session->server->limits.requests && !session->warned_of_limit) {
        session->warned_of_limit = true;
        session_log(session, "further requests wait, as --max-requests are in flight");
    }

    if (decode_error) {
        session_log(session, "sent a message of type %u that is %s", request->in.type,
                    decode_error == -EOPNOTSUPP ? "unknown" : "malformed");
        dispatch_reply(request, decode_error == -EOPNOTSUPP ? -EOPNOTSUPP : -EPROTO);
        return;
    }
    session_trace(session, "<-", &request->in);
    if (request->in.type == P9_TFLUSH)
        flush(request);
    else
        dispatch_start(request);
}

static void resume_delayed(struct request_queue *delayed)
{
    /* Those that are delayed again go behind `last`, and wait for the timer's next round. */
    const struct request *last = TAILQ_LAST(delayed, request_queue);

    for (struct request *request = TAILQ_FIRST(delayed), *next; request; request = next) {
        next = request == last ? NULL : TAILQ_NEXT(request, queue_link);
        dispatch_resume(request);
    }
}

static void resume_throttled(struct session *session)
{
    struct request *request = TAILQ_FIRST(&session->requests.throttled);

    /* Only a turn's worth, or a long queue would be gone through for every reply. */
    for (int resumed = 0; request && resumed < RESUMED_PER_TURN; resumed++) {
        struct request *next = TAILQ_NEXT(request, queue_link);
        dispatch_resume(request);
        request = next;
    }
    /* Those may all be throttled again, and then no reply would bring on the next turn. */
    if (request)
        session_retry_soon(session);
}

static void resume_paced(struct session *session)
{
    bool is_unheard = !intake_has_room(session, false);

    for (int resumed = 0; resumed < PACED_PER_TURN; resumed++) {
        struct request *request = pacing_next_due(session, is_unheard);
        if (!request)
            return;
        dispatch_resume(request);
    }
    session_schedule(session);
}

void intake_resume(struct session *session)
{
    while (!session->is_paused && !TAILQ_EMPTY(&session->requests.held))
        dispatch_resume(TAILQ_FIRST(&session->requests.held));
    dispatch_advance(session);
    if (session->retry_due) {
        session->retry_due = false;
        resume_delayed(&session->requests.delayed);
    }
    if (session->state == SESSION_CLOSED)
        return;
    if (pacing_has_waiting(session) && !session->is_paused)
        resume_paced(session);
    if (!TAILQ_EMPTY(&session->requests.throttled) && !session_is_congested(session))
        resume_throttled(session);
}

bool intake_wind_down(struct session *session)
{
    struct work_queue *queue = &session->shard->general_queue;

    /* Files and their locks go at once, unless a request that is at work holds their fid. */
    cancel_all(&session->requests);
    fid_remove_all(&session->fids);
    if (session->requests.count > 0)
        return false;
    watcher_stop(&session->fids.watcher, &session->closes, queue);
    if (session->closes.pending > 0)
        return false;
    /* The marker goes last, since its absence tells other servers that all the rest has gone. */
    if (session->marker_fd >= 0)
        deferred_close_fd(&session->closes, queue, session->marker_fd, false);
    session->marker_fd = -1;
    return session->closes.pending == 0;
}
