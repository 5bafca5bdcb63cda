/* What the server does for one type of request. The operations themselves are in server/ops/.
 *
 * prepare  On the event loop. Checks the request and says what its work needs. By then the fid is
 *          found, is of the kind that `flags` ask for, and its user is known and allowed.
 * work     On any thread, with that user's credentials. Makes the system calls, which may hang.
 *          Uses only the request, the descriptors pinned for it, and what never changes.
 * finish   On the event loop, with the result of the work. Applies changes to fids. It is called
 *          whenever prepare has asked for more than a reply, even if the work never ran, so it is
 *          the place to clean up.
 *
 * prepare and finish return an `enum next` or a negative errno; work returns 0 or a negative errno.
 * Without prepare the work runs; without finish its result is the reply's. The request is in
 * request->in, and the reply goes in request->out, whose type is set already. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct request;
struct shard;

enum next {
    NEXT_REPLY, /* 0, so that an error code of 0 means this */
    NEXT_WORK,  /* run the operation's work, or run it again */
    NEXT_LATER, /* the same, after 10 ms */
    NEXT_SLEEP, /* wait for dispatch_wake */
};

enum operation_flag {
    ON_OPENED = 1 << 0,    /* the fid must be opened */
    ON_DIRECTORY = 1 << 1, /* the fid must be a directory */
    ON_XATTR_TOO = 1 << 2, /* the fid may also stand for an extended attribute */
    CLUNKS = 1 << 3,       /* the fid goes, whatever the result */
    MODIFIES = 1 << 4,     /* EROFS on a read-only export */
    WRITES_DATA = 1 << 5,  /* runs without CAP_FSETID, so that the host clears setuid bits */
    WAITS = 1 << 6,        /* the work is always slow, so it is offloaded from the start */
    UNCHAINED = 1 << 7,    /* cannot be a step of a Tchain */
    RESTARTS = 1 << 8, /* whenever it waits it has had no effect, so a successor may restart it */
};

struct operation {
    unsigned flags;
    uint64_t feature; /* the P9_FEATURE_ bit that the session must have, or 0 */
    /* Stands in for MODIFIES where that depends on the request. */
    bool (*modifies)(const struct request *request);
    int (*prepare)(struct request *request);
    int (*work)(struct request *request);
    /* For an operation that must see all sessions. Stands in for work until step.has_visited is
     * set, and is called on the event loop of each shard in turn. */
    void (*visit)(struct request *request, struct shard *shard);
    int (*finish)(struct request *request, int error);
};
