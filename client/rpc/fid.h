/* Counted fids on a link. The last release clunks one, and nobody waits for that.
 *
 * A server may run requests in any order, so whoever has a request in flight holds its fids. A fid
 * dies with its connection. Fids belong to the thread of their link. */
#pragma once

#include "client/rpc/reconnect.h"

/* Clunks wait here for a moment, so that they can share a system call with the next request. */
struct fid_pool {
    struct reconnector *reconnector;
    struct fid *released;
    struct event *timer;
};

struct fid {
    uint32_t number;
    bool live; /* the server has it; kept by whoever sends the requests that make and end it */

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

/* An unused number with one reference, or NULL. The link must be up. */
struct fid *fid_new(struct fid_pool *pool);
struct fid *fid_hold(struct fid *fid);
/* Accepts NULL. */
void fid_release(struct fid *fid);
bool fid_has_other_holders(const struct fid *fid);
/* Whether it is of the connection that is up now. Accepts NULL. */
bool fid_is_current(const struct fid *fid);
