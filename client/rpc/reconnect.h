/* A session that outlives its connections: when one ends, the link dials and attaches again.
 *
 * A link belongs to the thread that runs its event base, and must not move in memory. Dialling
 * blocks, so each attempt has a thread of its own. What was open on the old connection is for the
 * link's user to restore: see fid.h. */
#pragma once

#include "client/rpc/session.h"

enum link_state {
    LINK_UP,
    LINK_DOWN,   /* worth waiting for */
    LINK_FAILED, /* down for longer than the timeout; it may still come up */
};

struct link_options {
    struct session_options session; /* its strings are borrowed */
    bool reconnect;
    uint64_t timeout;               /* in nanoseconds */
    void (*changed)(void *context); /* called for each new state */
    void *context;
};

struct link {
    enum link_state state;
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
    struct link_options options;
    struct event *retry, *deadline;
    uint64_t delay;
    bool was_refused; /* nobody listened at the address, at some time since the loss */
    struct link_attempt *attempt;
    char last_problem[SESSION_PROBLEM_SIZE];
};

/* Makes the first connection, as session_open does. */
int link_open(struct link *link, struct event_base *base, const struct link_options *options);
/* For how many nanoseconds the server has been away, or has owed an answer and sent nothing. */
uint64_t link_silence(const struct link *link);
/* Fails the link for good, and the calls in flight with it. Not for use in their callbacks. May be
 * repeated. */
void link_close(struct link *link);
