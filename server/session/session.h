/* All that the server keeps for one client: what was negotiated, its fids with their locks and
 * watches, and its requests in flight. How its messages travel is behind transport.h.
 *
 * Belongs to its shard's event loop. Work may read `server` and `peer`, which never change. */
#pragma once

#include "server/quota/rate.h"
#include "server/session/shard.h"

enum session_state {
    SESSION_OPEN,
    SESSION_RESETTING, /* a Tversion is held back until the requests in flight have ended */
    SESSION_CLOSED,    /* the client is gone; the session stays until its jobs have ended */
};

/* What the peer's quota counts for a session: see usage.h. */
struct usage {
    struct holder *peer; /* held */
    uint64_t counted[RESOURCE_KINDS];
    uint64_t buffered;
    bool must_drain; /* memory is short, and the session is to buffer no more */
};

struct session {
    enum session_state state;
    struct server *server; /* borrowed, like the next two */
    struct shard *shard;
    struct transport *transport;
    struct peer peer;
    uint64_t id;
    uint64_t opened_at;
    bool is_admitted; /* it is past its handshake */

    uint32_t msize;                 /* 0 before Tversion */
    unsigned dialect;               /* its version, or 0 for plain 9P2000.L */
    uint64_t features;              /* enum p9_feature */
    uint8_t secret[P9_SECRET_SIZE]; /* by which a later Tresume names it; all zero before its own */
    int marker_fd;                  /* holds the lock of session_marker.h; may be -1 */

    struct request_table requests;
    struct request *changes_request;     /* the Tchanges in flight, or NULL */
    LIST_HEAD(, request) raising_events; /* see own_events.h */
    struct fid_table fids;
    struct node_tree nodes;
    struct lock_quota lock_quota;
    struct flow flow;
    struct deferred_close closes;
    struct counters counters;
    struct usage usage;
    /* See pacing.h. */
    struct booking bookings[RATE_KINDS]; /* of the first request in each queue */
    uint64_t paced_since;                /* when the wait began, or a request last went on */
    LIST_ENTRY(session) link;

    struct event *retry_timer;
    bool retry_due; /* the timer has fired, and intake_resume has yet to act on that */
    bool warned_of_limit;
    bool is_paused; /* for a hand-over: it takes in no requests, and begins no new work */
    uint32_t saves; /* the `round` of the last state that it was written to */
};

/* Any thread. Returns NULL, or a session that has taken the peer's account. */
struct session *session_new(struct shard *shard, struct transport *transport,
                            const struct peer *peer);
/* The first call on the event loop. Returns 0 or -ENOMEM; the session must then be closed. */
int session_start(struct session *session);
/* Closes the transport. The rest follows in intake_wind_down. May be repeated. */
void session_close(struct session *session);
/* Closes, and logs that as the end of a client if the session had attached. */
void session_disconnect(struct session *session, const char *reason);
/* Closes, and logs that as a fault. */
void session_drop(struct session *session, const char *reason);
void session_set_paused(struct session *session, bool is_paused);
/* Says that another process serves it, with the same open file descriptions. Its end must then
 * leave their locks and inotify watches alone. */
void session_set_foreign(struct session *session, bool is_foreign);
/* Closes a session that goes on in another process. */
void session_let_go(struct session *session);
/* After intake_wind_down has returned true. */
void session_free(struct session *session);

/* Has the transport serviced after this batch of jobs. */
static inline void session_schedule(struct session *session)
{
    shard_schedule(session->shard, session->transport);
}

static inline bool session_is_congested(const struct session *session)
{
    return session->transport->ops->is_congested(session->transport);
}

/* As the transport's `send`. A closed session discards the reply. */
int session_send(struct session *session, const struct p9_message *reply, struct buffer *owner);
void session_end_handshake(struct session *session);
/* Starts the retry timer, unless it runs. */
void session_retry_soon(struct session *session);
/* The same, for less than the usual 10 ms. */
void session_retry_within(struct session *session, uint64_t nanoseconds);

/* Logs a line about this client, with a rate limit. */
void session_log(struct session *session, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Logs an attach or a disconnect. The rate limit is the peer's own, so a peer that comes and goes
 * all the time hides nothing about the others. */
void session_log_event(struct session *session, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Logs the message if --trace is on. */
void session_trace(const struct session *session, const char *arrow,
                   const struct p9_message *message);
