/* Decides when a server that owes replies has been silent for too long.
 *
 * Silence is counted in ticks of a timer, not read from the clock. So time in which the event loop
 * did not run, because the program was stopped or blocked on its output, is not held against the
 * server.
 *
 * A watchdog is part of an rpc and belongs to its thread. It does no I/O: the rpc reports what
 * happens, calls watchdog_tick from a timer, and acts on the result. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WATCHDOG_NEVER UINT64_MAX

enum {
    WATCHDOG_PING_TICKS = 4, /* into which watchdog_ping_policy divides its timeout */
};

/* Times are in nanoseconds. A zeroed policy never gives up. */
struct watchdog_policy {
    uint64_t tick;    /* the timer's period */
    uint64_t timeout; /* or WATCHDOG_NEVER */
    /* Optional: asked at each tick, in place of `timeout`. */
    uint64_t (*current_timeout)(const void *context);
    const void *context;
    /* Without pings, only a complete reply ends a silence, so the timeout bounds a slow disk too.
     * With them it finds only a dead peer: any input counts, and so does output that drains. */
    bool pings;
    const char *reason; /* static; becomes rpc_failure */
};

enum watchdog_action {
    WATCHDOG_WAIT,
    WATCHDOG_PING,
    WATCHDOG_GIVE_UP,
};

/* Starts zeroed. */
struct watchdog {
    struct watchdog_policy policy;
    unsigned owed_replies;

    /* Private. */
    uint64_t silent_ticks;
    uint64_t silent_since; /* by clock_now(): the last input, or when a reply became owed */
};

/* The policy that gives up on a server that does not answer even a ping. 0 never gives up. */
struct watchdog_policy watchdog_ping_policy(uint64_t timeout);

/* A request of this type was sent, or was answered. */
void watchdog_note_request(struct watchdog *watchdog, uint8_t type);
void watchdog_note_reply(struct watchdog *watchdog, uint8_t request_type);
/* The socket became readable. */
void watchdog_note_input(struct watchdog *watchdog);

static inline bool watchdog_needs_timer(const struct watchdog *watchdog)
{
    return watchdog->owed_replies > 0 && watchdog->policy.tick > 0;
}

/* `output_drains`: output is backed up, but the peer has taken some since the last tick. */
enum watchdog_action watchdog_tick(struct watchdog *watchdog, bool output_drains);

/* For how many nanoseconds, by the clock, replies have been owed with no input at all. */
uint64_t watchdog_silence(const struct watchdog *watchdog);
