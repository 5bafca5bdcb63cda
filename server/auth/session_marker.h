/* Shows a session to other server processes. Over ssh each dial starts a new server, which must not
 * begin while the last one can still carry out requests or holds locks.
 *
 * The sign is an OFD read lock on the directory that the client attached, at an offset taken from
 * the session's secret. Every process that serves that directory under the same kernel sees it, in
 * whatever namespaces and as whatever user, and it goes when its holder does. Its length gives the
 * pid of a server that has no other client, and may therefore be killed.
 *
 * Work only. */
#pragma once

#include "proto/message.h"

#include <sys/types.h>

/* From here on, a directory's bytes are out of reach of clients' locks. */
#define SESSION_MARKER_FIRST_BYTE (UINT64_C(1) << 62)

struct session_marker {
    uint64_t byte;
    pid_t pid; /* 0 if the holder must not be killed */
};

/* A one-way function, since /proc/locks shows the offset to every user. Servers of different
 * releases must agree on it. */
uint64_t session_marker_byte(const uint8_t secret[P9_SECRET_SIZE]);

/* `directory` is open for reading, and carries the sign until it is closed. Returns 0 or a negative
 * errno. */
int session_marker_set(int directory, struct session_marker marker);
/* Looks at `presence->byte`. Returns 0 if the sign is not there, -EBUSY and sets `presence->pid` if
 * it is, or another negative errno if there is no telling. */
int session_marker_find(int directory, struct session_marker *marker);

/* Outside the sandbox. Kills the process, if it really holds the sign, and waits a few seconds for
 * it to end. Returns 0 once it has, or a negative errno. */
int session_marker_kill_holder(struct session_marker marker);
