/* A session that outlives its connections: when one ends, the link dials and attaches again.
 *
 * A link belongs to the thread that runs its event base, and must not move in memory. Dialling
 * blocks, so each attempt has a thread of its own. What was open on the old connection is for the
 * link's user to restore: see fid.h. */
#pragma once

#include "client/rpc/session.h"

enum reconnector_state {
    RECONNECTOR_UP,
    RECONNECTOR_DOWN,   /* worth waiting for */
    RECONNECTOR_FAILED, /* down for longer than the timeout; it may still come up */
};

struct reconnector_options {
    struct session_options session; /* its strings are borrowed */
    bool reconnect;
    uint64_t timeout;               /* in nanoseconds */
    void (*changed)(void *context); /* called for each new state */
    void *context;
};

struct reconnector {
    enum reconnector_state state;
    struct session session; /* takes calls only while the link is up */
    uint64_t epoch;         /* counts the connections, from 1 */
    /* The host has not rebooted since the connection before this one, so it still has every write
     * that it acknowledged. */
    bool same_boot;
    /* The epoch of the latest lost connection that was not shown to have ended, or 0. What was sent
     * on it may be carried out at any time. */
    uint64_t lingering_epoch;
    uint64_t lost_at; /* by clock_now() */

    /* Private. */
    struct event_base *base;
    struct reconnector_options options;
    struct event *retry, *deadline;
    uint64_t delay;
    bool was_refused; /* nobody listened at the address, at some time since the loss */
    struct reconnector_attempt *attempt;
    char last_problem[SESSION_PROBLEM_SIZE];
};

/* Makes the first connection, as session_open does. */
int reconnector_open(struct reconnector *reconnector, struct event_base *base,
                     const struct reconnector_options *options);
/* For how many nanoseconds the server has been away, or has owed an answer and sent nothing. */
uint64_t reconnector_silence(const struct reconnector *reconnector);
/* Fails the link for good, and the calls in flight with it. Not for use in their callbacks. May be
 * repeated. */
void reconnector_close(struct reconnector *reconnector);
