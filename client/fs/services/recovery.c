#include "client/fs/services/recovery.h"

#include "client/fs/cache/cache.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lost_lock.h"
#include "proto/convert.h"

#include <errno.h>

/* An open file stays usable whatever its mode: git writes its packs with mode 0444. To open such a
 * file again, its owner's permissions are lent for the moment, by one restore at a time. */
enum lending {
    LENDING_UNNEEDED,
    LENDING_WANTED,
    LENDING_OUR_TURN,
    LENDING_BEGUN, /* the file may have the wrong mode */
    LENDING_OVER,
};

struct restore {
    struct request request;
    struct fid *fid; /* the request holds it; the handle gets it once it has all the locks */
    const char *problem;
    /* The inode's, before anything was learned on the new connection. */
    struct p9_time mtime;
    bool written;

    enum lending lending;
    uint32_t own_mode;

    struct held_lock *lock;     /* being taken */
    struct p9_attributes found; /* with all of them taken */
    struct fid *reader;
    unsigned sample; /* being read */
};

static void succeed(struct restore *restore)
{
    struct handle *handle = restore->request.handle;

    fid_release(handle->fid);
    handle->fid = fid_hold(restore->fid);
    handle->missed_close = handle->unflushed;
    request_end(&restore->request, 0);
}

static void keep_locks(struct restore *restore)
{
    lock_stamp_accept(restore->request.inode, &restore->found, restore->request.asked);
    succeed(restore);
}

static void lose_locks(struct restore *restore, const char *problem)
{
    restore->problem = problem;
    request_end(&restore->request, -EIO);
}

static void read_next_sample(struct restore *restore);

static void finish_sample(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;
    const struct lock_sample *sample = &request->inode->lock_stamp->samples[restore->sample];

    if (error) {
        lose_locks(restore, "the file has changed, and cannot be read to see who did that");
        return;
    }
    struct p9_payload data = request_reply(request, P9_TREAD)->payload;
    if (data.count == sample->size && memcmp(data.data, sample->data, data.count) == 0) {
        keep_locks(restore);
        return;
    }
    restore->sample++;
    read_next_sample(restore);
}

/* The handle itself may be write-only. */
static void read_next_sample(struct restore *restore)
{
    struct request *request = &restore->request;
    const struct lock_sample *samples = request->inode->lock_stamp->samples;

    while (restore->sample < SAMPLE_KINDS && !samples[restore->sample].time)
        restore->sample++;
    if (restore->sample == SAMPLE_KINDS) {
        lose_locks(restore, "the file may have been changed meanwhile");
        return;
    }
    chain_reset(&request->chain);
    if (!restore->reader) {
        restore->reader = request_step_walk(request, restore->fid, NULL);
        if (!restore->reader)
            return;
        request_step(request, P9_TLOPEN, restore->reader)->open_flags = P9_OPEN_READ;
    }
    request_step(request, P9_TREAD, restore->reader)->io =
        (struct p9_io){samples[restore->sample].offset, samples[restore->sample].size};
    request_send(request, finish_sample);
}

static void judge_file(struct restore *restore)
{
    struct request *request = &restore->request;

    restore->reader = NULL;
    restore->sample = 0;
    switch (lock_stamp_compare(request->mount, request->inode, &restore->found,
                               restore->lending != LENDING_UNNEEDED)) {
    case LOCK_FILE_UNCHANGED:
        keep_locks(restore);
        break;
    case LOCK_FILE_CHANGED:
        lose_locks(restore, "the file may have been changed meanwhile");
        break;
    case LOCK_FILE_NEEDS_SAMPLE:
        read_next_sample(restore);
        break;
    }
}

static struct held_lock *next_lock(const struct request *request)
{
    struct held_lock *lock;

    LIST_FOREACH (lock, &request->inode->locks, link) {
        if (lock->handle == request->handle && lock->epoch != request->mount->reconnector.epoch)
            break;
    }
    return lock;
}

static void regain_locks(struct restore *restore);

static void finish_lock(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;

    if (error || request_reply(request, P9_TLOCK)->lock_status != P9_LOCK_SUCCESS) {
        lose_locks(restore, error ? "the server refuses it" : "another has it now");
        return;
    }
    restore->lock->epoch = request->mount->reconnector.epoch;
    restore->found = *request_attributes(request, restore->fid);
    if (next_lock(request))
        regain_locks(restore);
    else
        judge_file(restore);
}

/* Nothing changes a file's locks while one of its handles is being restored. */
static void regain_locks(struct restore *restore)
{
    struct request *request = &restore->request;

    restore->lock = next_lock(request);
    if (!restore->lock) {
        succeed(restore);
        return;
    }
    chain_reset(&request->chain);
    lock_table_add_step(request, restore->fid, restore->lock);
    request_step_getattr(request, restore->fid);
    request_send(request, finish_lock);
}

static void add_open(struct restore *restore)
{
    request_step(&restore->request, P9_TLOPEN, restore->fid)->open_flags =
        restore->request.handle->flags;
}

static void add_chmod(struct restore *restore, uint32_t mode)
{
    request_step(&restore->request, P9_TSETATTR, restore->fid)->setattr =
        (struct p9_tsetattr){.valid = P9_SETATTR_MODE, .mode = mode};
}

static void finish_giving_back(struct request *request, int error)
{
    if (!error)
        ((struct restore *)request)->lending = LENDING_OVER;
    request_end(request, -ESTALE);
}

static void finish_lending(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;

    if (error && request->chain.completed > 0) {
        chain_reset(&request->chain);
        add_chmod(restore, restore->own_mode);
        request_send(request, finish_giving_back);
        return;
    }
    restore->lending = LENDING_OVER;
    if (error) {
        request_end(request, -ESTALE); /* it is not ours */
        return;
    }
    request->handle->iounit = request_reply(request, P9_TLOPEN)->opened.iounit;
    regain_locks(restore);
}

static void lend_mode(struct restore *restore, const struct p9_attributes *found)
{
    if (restore->lending != LENDING_BEGUN)
        restore->own_mode = found->mode & ALLPERMS;
    restore->lending = LENDING_BEGUN;
    chain_reset(&restore->request.chain);
    add_chmod(restore, restore->own_mode | S_IRUSR | S_IWUSR);
    add_open(restore);
    add_chmod(restore, restore->own_mode);
    request_send(&restore->request, finish_lending);
}

/* Where the server gives neither birth time nor generation, a new file may have the old one's
 * number. Only times that we moved ourselves can then be excused. */
static bool may_be_another(const struct restore *restore, const struct p9_attributes *found)
{
    /* diod calls both fields valid, and leaves them 0. ninepind's gen is the mount's. */
    bool has_birth = found->valid & P9_GETATTR_BTIME && found->btime.seconds != 0;
    bool has_generation = found->valid & P9_GETATTR_GEN && found->gen != 0 &&
                          !mount_has_dialect(restore->request.mount);

    return !has_birth && !has_generation && !restore->written &&
           !p9_time_equals(found->mtime, restore->mtime);
}

static void finish_reopen(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;
    const struct p9_attributes *found = request_attributes(request, restore->fid);
    int confirmed = fid_lookup_confirm(request, restore->fid, error);

    if (confirmed == -ESTALE && error != -ESTALE) {
        request_start(request); /* with its next name */
    } else if (confirmed || (error && error != -EACCES)) {
        request_end(request, -ESTALE);
    } else if (may_be_another(restore, found)) {
        inode_unhash(request->mount, request->inode);
        while (!TAILQ_EMPTY(&request->inode->names))
            cache_drop_name(request->mount, TAILQ_FIRST(&request->inode->names));
        request_end(request, -ESTALE);
    } else if (restore->lending != LENDING_UNNEEDED) {
        lend_mode(restore, found);
    } else if (error) {
        restore->lending = LENDING_WANTED;
        request_start(request); /* the mode that it saw may have been another's loan */
    } else {
        request->handle->iounit = request_reply(request, P9_TLOPEN)->opened.iounit;
        regain_locks(restore);
    }
}

static void start_restore(struct request *request)
{
    struct restore *restore = (struct restore *)request;
    struct inode *inode = request->inode;

    if (restore->lending == LENDING_WANTED) {
        if (inode->mode_is_lent) {
            request_wait(request, &inode->waiters);
            return;
        }
        inode->mode_is_lent = true;
        restore->lending = LENDING_OUR_TURN;
    }
    if (TAILQ_EMPTY(&inode->names)) {
        request_end(request, -ESTALE);
        return;
    }
    restore->fid = fid_lookup_by_name(request, inode);
    if (!restore->fid)
        return;
    if (restore->lending == LENDING_UNNEEDED)
        add_open(restore);
    request_send(request, finish_reopen);
}

static void end_restore(struct request *request, int error)
{
    const struct restore *restore = (struct restore *)request;
    struct mount *mount = request->mount;
    struct handle *handle = request->handle;

    handle->restoring = false;
    if (restore->lending > LENDING_WANTED)
        request->inode->mode_is_lent = false;
    if (restore->lending == LENDING_BEGUN)
        log_limited(&mount->log_limit, "could not set the mode of %s back to %o",
                    inode_label(request->inode), restore->own_mode);
    if (error) {
        handle->restore_error = error;
        handle->restore_failed_at = clock_now();
        if (lock_table_find(handle->inode, handle, NULL))
            lost_lock_declare(mount, handle, restore->problem);
    }
    if (request->regains_locks && --mount->regaining_count == 0)
        request_wake(&mount->offline);
    request_wake(&handle->inode->waiters);
}

int recovery_start_handle(struct mount *mount, struct handle *handle)
{
    static const struct request_kind kind = {
        .size = sizeof(struct restore), .start = start_restore, .ended = end_restore};

    if (handle->restoring)
        return 0;
    struct restore *restore = request_new_internal(mount, &kind, handle->inode);
    if (!restore)
        return -ENOMEM;
    struct request *request = &restore->request;
    restore->problem = "the file cannot be opened again";
    restore->mtime = handle->inode->attributes.mtime;
    restore->written = handle->inode->written;
    request->handle = handle_hold(handle);
    request->regains_locks = !LIST_EMPTY(&handle->inode->locks);
    mount->regaining_count += request->regains_locks;
    handle->restoring = true;
    int error = caller_copy(&request->caller, &handle->opener);
    if (error)
        request_end(request, error);
    else
        request_start_soon(request);
    return error;
}

void recovery_start_all_handles(struct mount *mount, struct inode *inode)
{
    struct handle *handle;

    if (inode_is_directory(inode))
        return;
    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle->lost_lock || handle->released)
            continue;
        /* A handle without locks can try again at its next use. */
        if (recovery_start_handle(mount, handle) != 0 && lock_table_find(inode, handle, NULL))
            lost_lock_declare(mount, handle, "there is no memory");
    }
}
