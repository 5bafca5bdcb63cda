/* What the monitor and a server say to each other, one byte at a time, on a unix stream socket.
 *
 * The monitor is never replaced, so it talks to servers of later releases: these values must not
 * change. A server trusts the monitor. The monitor trusts a server only until its CHANNEL_DEPOSIT,
 * which comes before the sandbox and before any client's byte. After that, a server can only ask
 * for what is harmless, or claim to have done what it was told.
 *
 *   old server            monitor                  successor
 *                            | starts it
 *                            | <-- HELLO ------------- |
 *                            | --- why; inheritance -> |  reads the settings, opens what is new
 *                            | <-- DEPOSIT, its own -- |  enters the sandbox
 *                            | <-- READY ------------- |
 *   pauses  | <---- SEND --- | --- RECEIVE ----------> |
 *           | ------------- its sessions ------------> |  restores them, and touches nothing
 *                            | <-- RESTORED ---------- |
 *                            | --- COMMIT -----------> |
 *                            | <-- SERVING ----------- |  serves
 *   lets go | <-- COMMIT --- |
 *
 * If anything fails before SERVING, both get ABORT, and the old server goes on. The first server
 * has no HELLO, and its READY is the end. */
#pragma once

/* In a successor's environment: its end of the channel, and the old server's pid. */
#define CHANNEL_VARIABLE "NINEPIND_MONITOR"
#define PREDECESSOR_VARIABLE "NINEPIND_PREDECESSOR"

enum channel_message {
    /* From a server. */
    CHANNEL_HELLO = 'h',
    CHANNEL_DEPOSIT = 'd', /* followed by a state: see inheritance.h */
    CHANNEL_READY = 'r',
    CHANNEL_RESTORED = 't',
    CHANNEL_REFUSED = 'f', /* in place of RESTORED */
    CHANNEL_SERVING = 's',
    CHANNEL_RELOADED = 'l',
    /* At any time. */
    CHANNEL_WANTS_SUCCESSOR = 'n', /* the directory of an export is back */
    CHANNEL_WANTS_TO_SEND = 'w',   /* a session that stayed behind can now follow */

    /* From the monitor. The first two come with an end of the socket pair for the sessions. */
    CHANNEL_SEND = 'S',
    CHANNEL_RECEIVE = 'R',
    CHANNEL_COMMIT = 'C',
    CHANNEL_ABORT = 'A',
    CHANNEL_RELOAD = 'L', /* to a server that has been replaced: apply the file's rules */
};

/* Why a successor is started. It is the monitor's answer to CHANNEL_HELLO. */
enum successor_reason {
    SUCCESSOR_FOR_UPGRADE = 'U', /* the program at the path, and the file as it is now */
    SUCCESSOR_FOR_RELOAD = 'H',  /* the running program, and the file as it is now */
    /* The running program and the running configuration, since a client can bring this about. */
    SUCCESSOR_FOR_EXPORT = 'E',
};
