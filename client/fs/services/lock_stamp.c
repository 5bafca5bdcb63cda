#include "client/fs/services/lock_stamp.h"
#include "client/fs/core/lock_table.h"
#include "client/fs/services/checks.h"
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

void lock_stamp_learn(struct inode *inode, const struct p9_attributes *attributes,
                      struct ticket ticket)
{
    struct lock_stamp *stamp = inode->lock_stamp;

    if (LIST_EMPTY(&inode->locks) || ticket.sequence < stamp->ticket.sequence)
        return;
    stamp->mtime = attributes->mtime;
    stamp->ctime = attributes->ctime;
    stamp->size = attributes->size;
    stamp->ticket = ticket;
    if (stamp->samples[SAMPLE_ACKNOWLEDGED].time < ticket.time) {
        stamp->samples[SAMPLE_ACKNOWLEDGED].time = 0;
        stamp->furthest_write = 0;
    }
}

void lock_stamp_accept(struct inode *inode, const struct p9_attributes *found, struct ticket ticket)
{
    lock_stamp_learn(inode, found, ticket);
    inode->lock_stamp->samples[SAMPLE_IN_DOUBT].time = 0;
}

void lock_stamp_note_write(const struct request *request, enum lock_sample_kind kind)
{
    const struct split_io *write = &request->io;
    struct lock_stamp *stamp = request->inode->lock_stamp;

    if (LIST_EMPTY(&request->inode->locks))
        return;
    stamp->furthest_write = MAX(stamp->furthest_write, write->offset + write->length);
    struct lock_sample *sample = &stamp->samples[kind];
    if (kind == SAMPLE_IN_DOUBT && sample->time > stamp->ticket.time &&
        sample->time < request->ticket.time)
        return;
    sample->time = kind == SAMPLE_IN_DOUBT ? request->ticket.time : clock_now();
    sample->offset = write->offset;
    sample->size = (uint32_t)MIN(write->length, sizeof sample->data);
    if (write->pages.scatter)
        scatter_read(write->pages, sample->data, sample->size);
    else
        memcpy(sample->data, write->data, sample->size);
}

struct refresh {
    struct request request;
    struct fid *fid;
};

static int finish_refresh(struct request *request, int error)
{
    struct inode *inode = request->inode;
    const struct p9_attributes *found = steps_attributes(request, ((struct refresh *)request)->fid);

    if (found && inode_is(inode, found))
        lock_stamp_learn(inode, found, request->ticket);
    if (error || !cache_changed_since(inode, request->ticket))
        return error;
    request->arrival = fs_ticket(request->fs);
    return RESTART;
}

static int start_refresh(struct request *request)
{
    struct refresh *refresh = (struct refresh *)request;

    if (LIST_EMPTY(&request->inode->locks))
        return DONE;
    int status = check_writes(request, request->inode);
    if (status == READY)
        status = fid_lookup(request, request->inode, &refresh->fid);
    if (status != READY)
        return status;
    steps_add_getattr(request, refresh->fid);
    return steps_send(request, finish_refresh);
}

static void end_refresh(struct request *request, int error)
{
    (void)error;
    request->inode->lock_stamp->is_refreshing = false;
}

/* Without memory the stamp stays old, which errs on the side of a lost lock. */
void lock_stamp_refresh(struct fs *fs, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct refresh),
                                             .start = start_refresh,
                                             .ended = end_refresh,
                                             .by_handle = true};

    if (LIST_EMPTY(&inode->locks) || inode->lock_stamp->is_refreshing)
        return;
    struct request *request = request_new_internal(fs, &kind, inode);
    if (!request)
        return;
    /* Whose fids to use, where each user has its own. */
    request->caller.uid = LIST_FIRST(&inode->locks)->handle->opener.uid;
    inode->lock_stamp->is_refreshing = true;
    request_start_soon(request);
}

/* Compares one of the host's times with one of ours. False if the server does not tell the time. */
static bool is_before(const struct fs *fs, struct p9_time host_time, uint64_t our_time)
{
    const struct session *session = &fs->reconnector.session;
    uint64_t ago = session->identity_asked - MIN(our_time, session->identity_asked);

    return session->identity.host_time > ago &&
           host_time.seconds * SECOND + host_time.nanoseconds <= session->identity.host_time - ago;
}

enum lock_verdict lock_stamp_compare(const struct fs *fs, const struct inode *inode,
                                     const struct p9_attributes *found, bool mode_was_lent)
{
    const struct lock_stamp *stamp = inode->lock_stamp;

    /* A chmod, link or rename from before the loss has moved only ctime. */
    if (found->size == stamp->size && p9_time_equals(found->mtime, stamp->mtime) &&
        (p9_time_equals(found->ctime, stamp->ctime) || mode_was_lent ||
         is_before(fs, found->ctime, fs->locks_lost_at)))
        return LOCK_FILE_UNCHANGED;

    uint64_t last_write =
        MAX(stamp->samples[SAMPLE_IN_DOUBT].time, stamp->samples[SAMPLE_ACKNOWLEDGED].time);
    uint64_t deadline = MIN(fs->locks_lost_at, MAX(last_write, stamp->ticket.time) + LONGEST_WRITE);
    bool size_fits =
        found->size >= stamp->size && found->size <= MAX(stamp->size, stamp->furthest_write);
    bool time_fits = is_before(fs, mode_was_lent ? found->mtime : found->ctime, deadline);
    return last_write && size_fits && time_fits ? LOCK_FILE_NEEDS_SAMPLE : LOCK_FILE_CHANGED;
}
