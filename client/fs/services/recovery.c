/* A recovery opens the file by name, takes the handle's locks again one by one, and then compares
 * the file with its lock stamp, reading the stamp's samples if need be. */
#include "client/fs/services/recovery.h"

#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/lazy_open.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lock_steps.h"
#include "client/fs/services/lost_lock.h"
#include "proto/convert.h"

#include <errno.h>

/* An open file stays usable whatever its mode: git writes its packs with mode 0444. To open such a
 * file again, we set its owner's read and write bits for a moment. That is "lending" the mode, and
 * only one recovery of an inode may do it at a time. */
enum lending {
    LENDING_UNNEEDED,
    LENDING_WANTED,
    LENDING_OUR_TURN,
    LENDING_BEGUN, /* the file may have the wrong mode */
    LENDING_OVER,
};

struct recovery {
    struct request request;
    struct fid *fid; /* the request holds it; the handle gets it once it has all the locks */
    const char *problem;
    /* The inode's, before anything was learned on the new connection. */
    struct p9_time mtime;
    bool was_written;

    enum lending lending;
    uint32_t own_mode;

    struct held_lock *lock;     /* being taken */
    struct p9_attributes found; /* with all of them taken */
    struct fid *reader;
    unsigned sample; /* being read */
};

static int succeed(struct recovery *recovery)
{
    struct handle *handle = recovery->request.handle;

    fid_release(handle->fid);
    handle->fid = fid_hold(recovery->fid);
    handle->missed_close = handle->unflushed;
    return DONE;
}

static int keep_locks(struct recovery *recovery)
{
    lock_stamp_accept(recovery->request.inode, &recovery->found, recovery->request.ticket);
    return succeed(recovery);
}

static int lose_locks(struct recovery *recovery, const char *problem)
{
    recovery->problem = problem;
    return -EIO;
}

static int read_next_sample(struct recovery *recovery);

static int finish_sample(struct request *request, int error)
{
    struct recovery *recovery = (struct recovery *)request;
    const struct lock_sample *sample = &request->inode->lock_stamp->samples[recovery->sample];

    if (error)
        return lose_locks(recovery, "the file has changed, and cannot be read to see who did that");
    struct p9_payload data = steps_reply(request, P9_TREAD)->payload;
    if (data.count == sample->size && memcmp(data.data, sample->data, data.count) == 0)
        return keep_locks(recovery);
    recovery->sample++;
    return read_next_sample(recovery);
}

static int read_next_sample(struct recovery *recovery)
{
    struct request *request = &recovery->request;
    const struct lock_sample *samples = request->inode->lock_stamp->samples;

    while (recovery->sample < SAMPLE_KINDS && !samples[recovery->sample].time)
        recovery->sample++;
    if (recovery->sample == SAMPLE_KINDS)
        return lose_locks(recovery, "the file may have been changed meanwhile");
    steps_clear(request);
    /* The handle itself may be write-only. */
    if (!recovery->reader) {
        recovery->reader = steps_add_walk(request, recovery->fid, NULL);
        steps_add(request, P9_TLOPEN, recovery->reader)->open_flags = P9_OPEN_READ;
    }
    steps_add(request, P9_TREAD, recovery->reader)->io =
        (struct p9_io){samples[recovery->sample].offset, samples[recovery->sample].size};
    return steps_send(request, finish_sample);
}

static int compare_with_stamp(struct recovery *recovery)
{
    struct request *request = &recovery->request;
    enum lock_verdict verdict = lock_stamp_compare(request->fs, request->inode, &recovery->found,
                                                   recovery->lending != LENDING_UNNEEDED);

    if (verdict == LOCK_FILE_UNCHANGED)
        return keep_locks(recovery);
    if (verdict == LOCK_FILE_CHANGED)
        return lose_locks(recovery, "the file may have been changed meanwhile");
    recovery->reader = NULL;
    recovery->sample = 0;
    return read_next_sample(recovery);
}

static struct held_lock *next_lock(const struct request *request)
{
    struct held_lock *lock;

    LIST_FOREACH (lock, &request->inode->locks, link) {
        if (lock->handle == request->handle && lock->epoch != request->fs->reconnector.epoch)
            break;
    }
    return lock;
}

static int regain_locks(struct recovery *recovery);

static int finish_lock(struct request *request, int error)
{
    struct recovery *recovery = (struct recovery *)request;

    if (error || steps_reply(request, P9_TLOCK)->lock_status != P9_LOCK_SUCCESS)
        return lose_locks(recovery, error ? "the server refuses it" : "another has it now");
    recovery->lock->epoch = request->fs->reconnector.epoch;
    recovery->found = *steps_attributes(request, recovery->fid);
    return next_lock(request) ? regain_locks(recovery) : compare_with_stamp(recovery);
}

/* Nothing changes a file's locks while one of its handles is being recovered. */
static int regain_locks(struct recovery *recovery)
{
    struct request *request = &recovery->request;

    recovery->lock = next_lock(request);
    if (!recovery->lock)
        return succeed(recovery);
    steps_clear(request);
    lock_steps_add(request, recovery->fid, recovery->lock);
    steps_add_getattr(request, recovery->fid);
    return steps_send(request, finish_lock);
}

static void add_open(struct recovery *recovery)
{
    steps_add(&recovery->request, P9_TLOPEN, recovery->fid)->open_flags =
        recovery->request.handle->flags;
}

static void add_chmod(struct recovery *recovery, uint32_t mode)
{
    steps_add(&recovery->request, P9_TSETATTR, recovery->fid)->setattr =
        (struct p9_tsetattr){.valid = P9_SETATTR_MODE, .mode = mode};
}

static int finish_giving_back(struct request *request, int error)
{
    if (!error)
        ((struct recovery *)request)->lending = LENDING_OVER;
    return -ESTALE;
}

static int finish_lending(struct request *request, int error)
{
    struct recovery *recovery = (struct recovery *)request;

    if (error && request->chain.completed > 0) {
        steps_clear(request);
        add_chmod(recovery, recovery->own_mode);
        return steps_send(request, finish_giving_back);
    }
    recovery->lending = LENDING_OVER;
    if (error)
        return -ESTALE; /* the first chmod failed, so the file is not ours */
    request->handle->iounit = steps_reply(request, P9_TLOPEN)->opened.iounit;
    return regain_locks(recovery);
}

static int lend_mode(struct recovery *recovery, const struct p9_attributes *found)
{
    if (recovery->lending != LENDING_BEGUN)
        recovery->own_mode = found->mode & ALLPERMS;
    recovery->lending = LENDING_BEGUN;
    steps_clear(&recovery->request);
    add_chmod(recovery, recovery->own_mode | S_IRUSR | S_IWUSR);
    add_open(recovery);
    add_chmod(recovery, recovery->own_mode);
    return steps_send(&recovery->request, finish_lending);
}

/* Where the server gives neither birth time nor generation, a new file may have the old one's inode
 * number. A changed mtime then counts as another file, unless we have written to it ourselves. */
static bool may_be_another(const struct recovery *recovery, const struct p9_attributes *found)
{
    /* diod calls both fields valid, and leaves them 0. ninepind's gen tags the host's mount. */
    bool has_birth = found->valid & P9_GETATTR_BTIME && found->btime.seconds != 0;
    bool has_generation =
        found->valid & P9_GETATTR_GEN && found->gen != 0 && !fs_has_dialect(recovery->request.fs);

    return !has_birth && !has_generation && !recovery->was_written &&
           !p9_time_equals(found->mtime, recovery->mtime);
}

static int finish_reopen(struct request *request, int error)
{
    struct recovery *recovery = (struct recovery *)request;
    const struct p9_attributes *found = steps_attributes(request, recovery->fid);
    int confirmed = fid_lookup_confirm(request, recovery->fid, error);

    if (confirmed == -ESTALE && error != -ESTALE)
        return RESTART; /* with its next name */
    if (confirmed || (error && error != -EACCES))
        return -ESTALE;
    if (may_be_another(recovery, found)) {
        inode_unhash(&request->fs->cache, request->inode);
        while (inode_dentry(request->inode))
            cache_drop_dentry(&request->fs->cache, inode_dentry(request->inode));
        return -ESTALE;
    }
    if (recovery->lending != LENDING_UNNEEDED)
        return lend_mode(recovery, found);
    if (error) {
        recovery->lending = LENDING_WANTED;
        return RESTART; /* the mode that it saw may have been lent by another recovery */
    }
    request->handle->iounit = steps_reply(request, P9_TLOPEN)->opened.iounit;
    return regain_locks(recovery);
}

static int start_recovery(struct request *request)
{
    struct recovery *recovery = (struct recovery *)request;
    struct inode *inode = request->inode;

    if (recovery->lending == LENDING_WANTED) {
        if (inode->mode_is_lent)
            return request_wait(request, &inode->waiters);
        inode->mode_is_lent = true;
        recovery->lending = LENDING_OUR_TURN;
    }
    int status = fid_lookup_by_name(request, inode, &recovery->fid);
    if (status != READY)
        return status;
    if (recovery->lending == LENDING_UNNEEDED)
        add_open(recovery);
    return steps_send(request, finish_reopen);
}

static void end_recovery(struct request *request, int error)
{
    const struct recovery *recovery = (struct recovery *)request;
    struct fs *fs = request->fs;
    struct handle *handle = request->handle;

    handle->is_recovering = false;
    if (recovery->lending > LENDING_WANTED)
        request->inode->mode_is_lent = false;
    if (recovery->lending == LENDING_BEGUN)
        log_limited(&fs->log_limit, "could not set the mode of %s back to %o",
                    inode_label(request->inode), recovery->own_mode);
    if (error) {
        handle->recovery_error = error;
        handle->recovery_failed_at = clock_now();
        if (lock_table_find(handle->inode, handle, NULL))
            lost_lock_declare(fs, handle, recovery->problem);
    }
    fs->regaining_count -= request->regains_locks;
    if (request->regains_locks && fs->regaining_count == 0)
        request_wake(&fs->offline);
    request_wake(&handle->inode->waiters);
}

/* The inode's waiters are woken when it is over. Returns 0 or -ENOMEM. */
static int recover(struct fs *fs, struct handle *handle)
{
    static const struct request_kind kind = {.size = sizeof(struct recovery),
                                             .start = start_recovery,
                                             .ended = end_recovery,
                                             .reopens = true};

    if (handle->is_recovering)
        return 0;
    struct recovery *recovery = request_new_internal(fs, &kind, handle->inode);
    if (!recovery)
        return -ENOMEM;
    struct request *request = &recovery->request;
    recovery->problem = "the file cannot be opened again";
    recovery->mtime = handle->inode->attributes.mtime;
    recovery->was_written = cache_was_written(handle->inode);
    request->handle = handle_hold(handle);
    request->regains_locks = !LIST_EMPTY(&handle->inode->locks);
    fs->regaining_count += request->regains_locks;
    handle->is_recovering = true;
    int error = caller_copy(&request->caller, &handle->opener);
    if (error)
        request_refuse(request, error);
    else
        request_start_soon(request);
    return error;
}

void recovery_start(struct fs *fs, struct inode *inode)
{
    struct handle *handle;

    if (inode_is_directory(inode) || inode->existence != INODE_EXISTS)
        return;
    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle->lost_lock || handle->released || handle->is_lazy)
            continue;
        int error = recover(fs, handle);
        /* A handle without locks can try again at its next use. */
        if (error && lock_table_find(inode, handle, NULL))
            lost_lock_declare(fs, handle, "there is no memory");
    }
}

int check_open_fid(struct request *request, struct handle *handle, struct fid **fid)
{
    int status = check_online(request);

    if (status == READY)
        status = check_made(request, handle->inode);
    if (status != READY)
        return status;
    if (fid_is_current(handle->fid)) {
        *fid = steps_hold_fid(request, handle->fid);
        return READY;
    }
    if (handle->lost_lock)
        return -EIO;
    if (handle->recovery_failed_at > request->arrival.time)
        return handle->recovery_error;
    int error = handle->is_lazy ? lazy_open_now(request->fs, handle) : recover(request->fs, handle);
    return error ? error : request_wait(request, &handle->inode->waiters);
}
