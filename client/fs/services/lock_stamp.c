#include "client/fs/services/lock_stamp.h"

#include "client/fs/core/handle.h"
#include "client/fs/core/lock_table.h"
#include "client/fs/services/fid_lookup.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>

/* A server that has gone silent is taken to have carried out what it had within this time. */
#define LONGEST_WRITE SECOND

int lock_stamp_prepare(struct inode *inode)
{
    if (!inode->lock_stamp)
        inode->lock_stamp = calloc(1, sizeof *inode->lock_stamp);
    return inode->lock_stamp ? 0 : -ENOMEM;
}

void lock_stamp_learn(struct inode *inode, const struct p9_attributes *attributes, uint64_t asked)
{
    struct lock_stamp *stamp = inode->lock_stamp;

    if (LIST_EMPTY(&inode->locks) || asked < stamp->asked)
        return;
    stamp->mtime = attributes->mtime;
    stamp->ctime = attributes->ctime;
    stamp->size = attributes->size;
    stamp->asked = asked;
    if (stamp->samples[SAMPLE_ACKNOWLEDGED].time < asked) {
        stamp->samples[SAMPLE_ACKNOWLEDGED].time = 0;
        stamp->furthest_write = 0;
    }
}

void lock_stamp_accept(struct inode *inode, const struct p9_attributes *found, uint64_t asked)
{
    lock_stamp_learn(inode, found, asked);
    inode->lock_stamp->samples[SAMPLE_IN_DOUBT].time = 0;
}

void lock_stamp_note_write(const struct request *request, enum lock_sample_kind kind)
{
    const struct split_io *write = &request->transfer;
    struct lock_stamp *stamp = request->inode->lock_stamp;

    if (LIST_EMPTY(&request->inode->locks))
        return;
    stamp->furthest_write = MAX(stamp->furthest_write, write->offset + write->length);
    struct lock_sample *sample = &stamp->samples[kind];
    if (kind == SAMPLE_IN_DOUBT && sample->time > stamp->asked && sample->time < request->asked)
        return;
    sample->time = kind == SAMPLE_IN_DOUBT ? request->asked : clock_now();
    sample->offset = write->offset;
    sample->size = (uint32_t)MIN(write->length, sizeof sample->data);
    memcpy(sample->data, write->data, sample->size);
}

struct refresh {
    struct request request;
    struct fid *fid;
};

static void finish_refresh(struct request *request, int error)
{
    struct inode *inode = request->inode;
    const struct p9_attributes *found =
        request_attributes(request, ((struct refresh *)request)->fid);

    if (found && inode_is(inode, found))
        lock_stamp_learn(inode, found, request->asked);
    if (error || inode->changed_at < request->asked) {
        request_end(request, error);
        return;
    }
    request->arrived = clock_now();
    request_start(request);
}

static void start_refresh(struct request *request)
{
    struct refresh *refresh = (struct refresh *)request;

    if (LIST_EMPTY(&request->inode->locks)) {
        request_end(request, 0);
        return;
    }
    if (!request_follows_writes(request, request->inode))
        return;
    refresh->fid = fid_lookup(request, request->inode);
    if (refresh->fid) {
        request_step_getattr(request, refresh->fid);
        request_send(request, finish_refresh);
    }
}

static void end_refresh(struct request *request, int error)
{
    (void)error;
    request->inode->lock_stamp->is_refreshing = false;
}

/* Without memory the stamp stays old, which errs on the side of a lost lock. */
void lock_stamp_refresh(struct mount *mount, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct refresh),
                                             .start = start_refresh,
                                             .ended = end_refresh,
                                             .by_handle = true};

    if (LIST_EMPTY(&inode->locks) || inode->lock_stamp->is_refreshing)
        return;
    struct request *request = request_new_internal(mount, &kind, inode);
    if (!request)
        return;
    /* Whose fids to use, where each user has its own. */
    request->caller.uid = LIST_FIRST(&inode->locks)->handle->opener.uid;
    inode->lock_stamp->is_refreshing = true;
    request_start_soon(request);
}

/* Compares one of the host's times with one of ours. False if the server does not tell the time. */
static bool is_before(const struct mount *mount, struct p9_time host_time, uint64_t our_time)
{
    const struct session *session = &mount->reconnector.session;
    uint64_t ago = session->identity_asked - MIN(our_time, session->identity_asked);

    return session->identity.host_time > ago &&
           host_time.seconds * SECOND + host_time.nanoseconds <= session->identity.host_time - ago;
}

enum lock_verdict lock_stamp_compare(const struct mount *mount, const struct inode *inode,
                                     const struct p9_attributes *found, bool mode_was_lent)
{
    const struct lock_stamp *stamp = inode->lock_stamp;

    /* A chmod, link or rename from before the loss has moved only ctime. */
    if (found->size == stamp->size && p9_time_equals(found->mtime, stamp->mtime) &&
        (p9_time_equals(found->ctime, stamp->ctime) || mode_was_lent ||
         is_before(mount, found->ctime, mount->locks_lost_at)))
        return LOCK_FILE_UNCHANGED;

    uint64_t last_write =
        MAX(stamp->samples[SAMPLE_IN_DOUBT].time, stamp->samples[SAMPLE_ACKNOWLEDGED].time);
    uint64_t deadline = MIN(mount->locks_lost_at, MAX(last_write, stamp->asked) + LONGEST_WRITE);
    bool size_fits =
        found->size >= stamp->size && found->size <= MAX(stamp->size, stamp->furthest_write);
    bool time_fits = is_before(mount, mode_was_lent ? found->mtime : found->ctime, deadline);
    return last_write && size_fits && time_fits ? LOCK_FILE_NEEDS_SAMPLE : LOCK_FILE_CHANGED;
}
