/* Keeps a session connected: when the connection ends, the reconnector dials and attaches again.
 * Its user must restore the fids, open files and locks of the old connection.
 *
 * Once ssh reports refused authentication or a bad host key, more tries could only get this machine
 * banned. The reconnector then stays in RECONNECTOR_FAILED until the process gets SIGUSR1.
 *
 * A reconnector belongs to the thread that runs its event base, and must not move in memory.
 * Dialling blocks, so each attempt runs on a thread of its own. */
#pragma once

#include "client/rpc/session.h"

enum reconnector_state {
    RECONNECTOR_UP,
    RECONNECTOR_DOWN,   /* redialling, and the timeout has not passed: requests should wait */
    RECONNECTOR_FAILED, /* down for longer: requests should fail; it may still come up */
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
    struct session session; /* takes calls only in RECONNECTOR_UP */
    uint64_t epoch;         /* counts the connections, from 1 */
    /* The host has not rebooted since the connection before this one, so it still has every write
     * that it acknowledged. */
    bool same_boot;
    /* The epoch of the latest lost connection whose session the server has not shown to be over, or
     * 0. Requests that were sent on it may still be carried out, at any time. */
    uint64_t lingering_epoch;
    uint64_t lost_at; /* by clock_now() */

    /* Private. */
    struct event_base *base;
    struct reconnector_options options;
    struct event *retry, *deadline, *resume_signal;
    uint64_t delay;
    uint64_t connected_at;
    bool has_given_up; /* after ssh's refusal */
    bool was_refused;  /* an attempt since the loss found nobody listening */
    struct reconnector_attempt *attempt;
    char last_problem[SESSION_PROBLEM_SIZE];
};

/* Makes the first connection, as session_open does. */
int reconnector_open(struct reconnector *reconnector, struct event_base *base,
                     const struct reconnector_options *options);
/* For how many nanoseconds the connection has been down, or the server has owed a reply and sent
 * nothing. */
uint64_t reconnector_silence(const struct reconnector *reconnector);
/* Whether a connection that has ended can be followed by another. */
bool reconnector_may_return(const struct reconnector *reconnector);
/* Enters RECONNECTOR_FAILED for good, and fails the calls in flight. Must not be used in their
 * callbacks. May be repeated. */
void reconnector_close(struct reconnector *reconnector);
