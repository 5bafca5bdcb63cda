#include "server/session/session.h"

#include "proto/codec.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define RETRY_INTERVAL (10 * MILLISECOND)

static void on_closes_drained(struct deferred_close *closes)
{
    struct session *session = CONTAINER_OF(closes, struct session, closes);

    /* To wind down, or to publish what the closing has freed. */
    session_schedule(session);
}

/* Counts a new connection at once, so that the next one is checked against it. */
static struct usage join_quota(struct server *server, const struct peer *peer)
{
    struct usage usage = {.peer = quota_join(&server->quota, peer, server->has_one_client),
                          .counted = {[RESOURCE_CONNECTIONS] = 1, [RESOURCE_DESCRIPTORS] = 1}};

    for (enum resource i = 0; usage.peer && i < RESOURCE_KINDS; i++)
        quota_adjust(usage.peer, i, (int64_t)usage.counted[i]);
    return usage;
}

static void leave_quota(struct session *session)
{
    const struct usage *usage = &session->usage;

    for (enum resource i = 0; i < RESOURCE_KINDS; i++)
        quota_adjust(usage->peer, i, -(int64_t)usage->counted[i]);
    quota_adjust_buffered(usage->peer, -(int64_t)usage->buffered);
    quota_leave(usage->peer);
    shard_fit_caches(session->server);
}

struct session *session_new(struct shard *shard, struct transport *transport,
                            const struct peer *peer)
{
    struct server *server = shard->server;
    struct session *session = malloc(sizeof *session);

    if (!session)
        return NULL;
    *session = (struct session){
        .server = server,
        .shard = shard,
        .transport = transport,
        .peer = *peer,
        .id = ++server->sessions_total,
        .opened_at = clock_now(),
        .marker_fd = -1,
        .nodes = {.cache = &shard->nodes, .closes = &session->closes},
        .lock_quota = {.max_descriptors = server->limits.open_files / 2 + 1,
                       .max_ranges = server->limits.locks},
        .closes = {.flow = &session->flow, .drained = on_closes_drained},
        .usage = join_quota(server, peer),
    };
    if (!session->usage.peer) {
        free(session);
        return NULL;
    }
    executor_init_flow(&shard->executor, &session->flow);
    request_table_init(&session->requests, session, &shard->requests);
    shard->session_count++;
    return session;
}

static void on_retry_timer(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;

    (void)fd, (void)what;
    session->retry_due = true;
    session_schedule(session);
}

int session_start(struct session *session)
{
    LIST_INSERT_HEAD(&session->shard->sessions, session, link);
    session->retry_timer = evtimer_new(session->shard->executor.base, on_retry_timer, session);
    return session->retry_timer ? 0 : -ENOMEM;
}

void session_close(struct session *session)
{
    if (session->state == SESSION_CLOSED)
        return;
    session->state = SESSION_CLOSED;
    session->transport->ops->close(session->transport);
    session_schedule(session);
}

void session_disconnect(struct session *session, const char *reason)
{
    if (session->state != SESSION_CLOSED && session->fids.has_attached)
        session_log_event(session, "disconnected: %s", reason);
    session_close(session);
}

void session_drop(struct session *session, const char *reason)
{
    if (session->state != SESSION_CLOSED)
        session_log(session, "disconnected: %s", reason);
    session_close(session);
}

void session_set_paused(struct session *session, bool is_paused)
{
    if (session->is_paused != is_paused)
        session_schedule(session);
    session->is_paused = is_paused;
}

void session_set_foreign(struct session *session, bool is_foreign)
{
    session->lock_quota.is_foreign = is_foreign;
    session->fids.watcher.is_foreign = is_foreign;
}

void session_let_go(struct session *session)
{
    session_set_foreign(session, true);
    session->counters = (struct counters){0};
    /* Not last, as it otherwise is: a close that hangs here would keep it beyond the session. */
    if (session->marker_fd >= 0)
        deferred_close_fd(&session->closes, &session->shard->general_queue, session->marker_fd,
                          false);
    session->marker_fd = -1;
    session_close(session);
}

void session_free(struct session *session)
{
    struct shard *shard = session->shard;

    assert(session->state == SESSION_CLOSED);
    assert(session->requests.count == 0 && session->closes.pending == 0);
    if (session->retry_timer)
        event_free(session->retry_timer);
    LIST_REMOVE(session, link);
    counters_merge(&shard->ended_counters, &session->counters);
    executor_destroy_flow(&session->flow);
    leave_quota(session);
    account_release(session->peer.account);
    free(session);
    shard->session_count--;
    eventfd_write(shard->server->ended_eventfd, 1);
}

int session_send(struct session *session, const struct p9_message *reply, struct buffer *owner)
{
    session_schedule(session);
    if (session->state == SESSION_CLOSED)
        return 0;
    int error = session->transport->ops->send(session->transport, reply, owner);
    if (!error)
        session_trace(session, "->", reply);
    return error;
}

void session_end_handshake(struct session *session)
{
    session->is_admitted = true;
    session->transport->ops->end_handshake(session->transport);
}

void session_retry_soon(struct session *session)
{
    session_retry_within(session, RETRY_INTERVAL);
}

void session_retry_within(struct session *session, uint64_t nanoseconds)
{
    struct timeval delay = clock_timeval(MIN(nanoseconds, RETRY_INTERVAL));

    if (!evtimer_pending(session->retry_timer, NULL))
        evtimer_add(session->retry_timer, &delay);
}

void session_log(struct session *session, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_limited(&session->shard->log_limit, "%s: %s", session->peer.text, text);
}

void session_log_event(struct session *session, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    uint64_t dropped;

    /* Whoever chose the peer knows of it, and over ssh the log is that user's terminal. */
    if (session->peer.kind == PEER_INHERITED || !quota_may_log(session->usage.peer, &dropped))
        return;
    if (dropped > 0)
        log_line("%s: %" PRIu64 " attaches and disconnects of this peer were too many to log",
                 session->peer.text, dropped);
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_line("%s: client %" PRIu64 " %s", session->peer.text, session->id, text);
}

void session_trace(const struct session *session, const char *arrow,
                   const struct p9_message *message)
{
    if (!session->server->settings->trace)
        return;
    char line[1024];
    p9_describe(message, line, sizeof line);
    log_line("#%" PRIu64 " %s %s", session->id, arrow, line);
}
