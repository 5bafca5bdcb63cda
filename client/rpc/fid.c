#include "client/rpc/fid.h"

#include "common/base.h"

#include <errno.h>
#include <stdlib.h>

#define CLUNK_DELAY MILLISECOND

void fid_pool_flush(struct fid_pool *pool)
{
    if (pool->released)
        evtimer_del(pool->timer);
    while (pool->released) {
        struct fid *fid = pool->released;
        pool->released = fid->next_released;
        if (fid_is_current(fid))
            session_clunk(&pool->reconnector->session, fid->number);
        free(fid);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    fid_pool_flush(context);
}

int fid_pool_open(struct fid_pool *pool, struct reconnector *reconnector)
{
    *pool = (struct fid_pool){.reconnector = reconnector,
                              .timer = evtimer_new(reconnector->session.base, on_timer, pool)};
    return pool->timer ? 0 : -ENOMEM;
}

void fid_pool_close(struct fid_pool *pool)
{
    fid_pool_flush(pool);
    if (pool->timer)
        event_free(pool->timer);
}

struct fid *fid_new(struct fid_pool *pool)
{
    struct fid *fid = malloc(sizeof *fid);

    if (fid)
        *fid = (struct fid){.number = session_take_fid(&pool->reconnector->session),
                            .pool = pool,
                            .epoch = pool->reconnector->epoch,
                            .references = 1};
    return fid;
}

struct fid *fid_hold(struct fid *fid)
{
    fid->references++;
    return fid;
}

void fid_release(struct fid *fid)
{
    if (!fid)
        return;
    if (--fid->references > 0)
        return;
    struct fid_pool *pool = fid->pool;
    if (fid_is_current(fid) && fid->live) {
        struct timeval delay = clock_timeval(CLUNK_DELAY);
        if (!pool->released)
            evtimer_add(pool->timer, &delay);
        fid->next_released = pool->released;
        pool->released = fid;
        return;
    }
    if (fid_is_current(fid))
        session_return_fid(&pool->reconnector->session, fid->number);
    free(fid);
}

bool fid_has_other_holders(const struct fid *fid)
{
    return fid->references > 1;
}

bool fid_is_current(const struct fid *fid)
{
    return fid && fid->epoch == fid->pool->reconnector->epoch &&
           fid->pool->reconnector->state == RECONNECTOR_UP;
}
