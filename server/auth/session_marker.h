/* Lets other server processes see that a session still exists. Over ssh each dial starts a new
 * server, which must not begin while the last one can still carry out requests or holds locks.
 *
 * The marker is an OFD read lock on the directory that the client attached, at an offset hashed
 * from the session's secret. Every process that serves that directory under the same kernel sees
 * it, in whatever namespaces and as whatever user, and the kernel removes it when its holder exits.
 * Its length, less one, is the pid of a server that has no other client and may therefore be
 * killed.
 *
 * Work only. Descriptors are borrowed. */
#pragma once

#include "proto/message.h"

#include <sys/types.h>

/* Clients cannot lock or test a directory's bytes from this offset on. */
#define SESSION_MARKER_FIRST_BYTE (UINT64_C(1) << 62)

struct session_marker {
    uint64_t byte;
    pid_t pid; /* 0 if the holder must not be killed */
};

/* A one-way function, since /proc/locks shows the offset to every user. Servers of different
 * releases must agree on it. */
uint64_t session_marker_byte(const uint8_t secret[P9_SECRET_SIZE]);

/* `directory` is open for reading, and holds the marker until it is closed. Returns 0 or a negative
 * errno. */
int session_marker_set(int directory, struct session_marker marker);
/* Looks at `marker->byte`. Returns 0 if the marker is not there, -EBUSY and sets `marker->pid`
 * if it is, or another negative errno if that cannot be known. */
int session_marker_find(int directory, struct session_marker *marker);

/* For the privsep helper. Kills the process, if it really holds the marker, and waits a few seconds
 * for it to end. Returns 0 once it has, or a negative errno. */
int session_marker_kill_holder(struct session_marker marker);
