/* Reference-counted fids, for a client that reconnects. The last release sends Tclunk, and nobody
 * waits for the reply.
 *
 * A server may run requests in any order, so whoever has a request in flight must hold a reference
 * to its fids. A fid is valid only on the connection that made it: see fid_is_current. Fids and
 * their pool belong to the thread of the reconnector, which the pool borrows. */
#pragma once

#include "client/rpc/reconnect.h"

/* Released fids wait here for a millisecond, so that their Tclunk can share a system call with the
 * next request. */
struct fid_pool {
    struct reconnector *reconnector;
    struct fid *released;
    struct event *timer;
};

struct fid {
    uint32_t number;
    /* Whether the server has this fid, so that it needs a Tclunk. The user sets it after a
     * successful Twalk, and clears it after a Tclunk or Tremove of its own. */
    bool live;

    /* Private. */
    struct fid_pool *pool;
    uint64_t epoch;
    unsigned references;
    struct fid *next_released;
};

/* Returns 0 or -ENOMEM. */
int fid_pool_open(struct fid_pool *pool, struct reconnector *reconnector);
/* Submits the clunks that are waiting. */
void fid_pool_flush(struct fid_pool *pool);
/* Call it after reconnector_close and the last fid_release. Accepts a zeroed pool. */
void fid_pool_close(struct fid_pool *pool);

/* An unused number with one reference, or NULL. The reconnector must be up. */
struct fid *fid_new(struct fid_pool *pool);
struct fid *fid_hold(struct fid *fid);
/* Accepts NULL. */
void fid_release(struct fid *fid);
bool fid_has_other_holders(const struct fid *fid);
/* Whether the fid was made on the connection that is up now. Accepts NULL. */
bool fid_is_current(const struct fid *fid);
