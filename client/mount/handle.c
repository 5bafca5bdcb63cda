#include "client/mount/handle.h"

#include "client/mount/cache.h"
#include "client/mount/held.h"
#include "client/mount/reach.h"
#include "proto/host.h"

#include <errno.h>
#include <stdlib.h>

uint32_t handle_wire_flags(const struct mount *mount, int flags)
{
    /* The dialect appends write by write. Elsewhere the flag would also send a mapping's pages to
     * the end of the file, so only a handle that cannot be mapped has it. */
    if (mount_has_dialect(mount) || (flags & O_ACCMODE) != O_WRONLY)
        flags &= ~O_APPEND;
    /* The kernel follows each synchronous write with an fsync. */
    return p9_open_flags_from_host(flags & (O_ACCMODE | O_APPEND | O_NOATIME));
}

/* The page cache would copy what a write-only handle never reads back, and would cut an append at
 * page boundaries, where another client's could get in between. */
static bool bypasses_pages(const struct mount *mount, int flags)
{
    bool write_only = (flags & O_ACCMODE) == O_WRONLY;

    if (!mount->device.can_map_direct)
        return write_only && flags & O_APPEND;
    return write_only || flags & O_APPEND || mount->options->cache == CACHE_NONE;
}

struct handle *handle_new(struct mount *mount, const struct caller *opener, struct inode *inode,
                          struct fid *fid, struct fuse_file_info *file)
{
    struct handle *handle = calloc(1, sizeof *handle);

    if (!handle || caller_copy(&handle->opener, opener) != 0) {
        free(handle);
        return NULL;
    }
    handle->inode = inode_hold(inode);
    handle->references = 1;
    handle->fid = fid ? fid_hold(fid) : NULL;
    handle->flags = handle_wire_flags(mount, file->flags);
    TAILQ_INIT(&handle->ahead.chunks);
    LIST_INSERT_HEAD(&inode->handles, handle, link);
    file->fh = (uintptr_t)handle;
    handle->bypasses_pages = !inode_is_directory(inode) && bypasses_pages(mount, file->flags);
    file->direct_io = handle->bypasses_pages;
    return handle;
}

struct handle *handle_hold(struct handle *handle)
{
    handle->references++;
    return handle;
}

static void free_handle(struct mount *mount, struct handle *handle)
{
    struct inode *inode = handle->inode;

    ahead_drop(handle);
    held_forget(inode, handle, NULL);
    LIST_REMOVE(handle, link);
    inode->lacks_capability &= handle_has_writer(inode);
    buffer_release(handle->listing.buffer);
    fid_release(handle->fid);
    free(handle->opener.groups);
    free(handle);
    inode_release(mount, inode);
}

void handle_release(struct mount *mount, struct handle *handle)
{
    if (handle && --handle->references == 0)
        free_handle(mount, handle);
}

void handle_free_all(struct mount *mount, struct inode *inode)
{
    for (struct handle *next, *handle = LIST_FIRST(&inode->handles); handle; handle = next) {
        next = LIST_NEXT(handle, link);
        free_handle(mount, handle);
    }
}

struct handle *handle_for_listing(struct mount *mount, struct inode *directory)
{
    if (directory->lister)
        return directory->lister;
    if (mount->lister_count == MOUNT_LISTERS)
        handle_end_listing(mount, TAILQ_FIRST(&mount->listers)->inode);
    directory->lister =
        handle_new(mount, &(struct caller){0}, directory, NULL, &(struct fuse_file_info){0});
    if (directory->lister) {
        TAILQ_INSERT_TAIL(&mount->listers, directory->lister, lister_link);
        mount->lister_count++;
    }
    return directory->lister;
}

void handle_end_listing(struct mount *mount, struct inode *directory)
{
    struct handle *lister = directory->lister;

    if (!lister)
        return;
    TAILQ_REMOVE(&mount->listers, lister, lister_link);
    mount->lister_count--;
    directory->lister = NULL;
    handle_release(mount, lister);
}

bool handle_has_writer(const struct inode *inode)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle_is_writable(handle))
            return true;
    }
    return false;
}

void *handle_new_request(fuse_req_t kernel, const struct request_kind *kind,
                         const struct fuse_file_info *file)
{
    struct handle *handle = handle_of(file);
    struct request *request =
        request_new(kernel, kind, inode_id(fuse_req_userdata(kernel), handle->inode));

    if (request)
        request->handle = handle_hold(handle);
    return request;
}

struct restore {
    struct request request;
    struct fid *fid; /* the request holds it; the handle gets it once it has all the locks */
    struct held_lock *lock;
    /* The inode's, before anything was learned on the new connection. */
    struct p9_time mtime;
    bool written;
};

static void lose_locks(struct request *request)
{
    struct handle *handle = request->handle;
    const struct name *name = TAILQ_FIRST(&handle->inode->names);

    log_limited(&request->mount->log_limit, "lost a lock on %s: its descriptor fails from now on",
                name ? name->text : "a removed file");
    handle->lost_lock = true;
    held_forget(handle->inode, handle, NULL);
    cache_drop_data(request->mount, handle->inode);
}

static void regain_locks(struct restore *restore);

static void finish_lock(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;

    if (error || request_reply(request, P9_TLOCK)->lock_status != P9_LOCK_SUCCESS) {
        request_end(request, -EIO);
        return;
    }
    restore->lock->epoch = request->mount->link.epoch;
    regain_locks(restore);
}

/* Nothing changes a file's locks while one of its handles is being restored. */
static void regain_locks(struct restore *restore)
{
    struct request *request = &restore->request;
    struct handle *handle = request->handle;
    struct held_lock *lock;

    LIST_FOREACH (lock, &handle->inode->locks, link) {
        if (lock->handle == handle && lock->epoch != request->mount->link.epoch) {
            restore->lock = lock;
            chain_reset(&request->chain);
            held_add_step(request, restore->fid, lock);
            request_send(request, finish_lock);
            return;
        }
    }
    fid_release(handle->fid);
    handle->fid = fid_hold(restore->fid);
    request_end(request, 0);
}

/* Where the server gives neither birth time nor generation, a new file may have the old one's
 * number. Only times that we moved ourselves can then be excused. */
static bool may_be_another(const struct restore *restore)
{
    const struct p9_attributes *found = request_attributes(&restore->request, restore->fid);
    /* diod calls both fields valid, and leaves them 0. */
    bool has_birth = (found->valid & P9_GETATTR_BTIME && found->btime.seconds != 0) ||
                     (found->valid & P9_GETATTR_GEN && found->gen != 0);

    return !has_birth && !restore->written &&
           memcmp(&found->mtime, &restore->mtime, sizeof found->mtime) != 0;
}

static void finish_reopen(struct request *request, int error)
{
    struct restore *restore = (struct restore *)request;
    int confirmed = reach_confirm(request, restore->fid, error);

    if (confirmed == -ESTALE && error != -ESTALE) {
        request_start(request); /* with its next name */
    } else if (confirmed || error) {
        request_end(request, -ESTALE);
    } else if (may_be_another(restore)) {
        inode_unlist(request->mount, request->inode);
        while (!TAILQ_EMPTY(&request->inode->names))
            cache_drop_name(request->mount, TAILQ_FIRST(&request->inode->names));
        request_end(request, -ESTALE);
    } else {
        request->handle->iounit = request_reply(request, P9_TLOPEN)->opened.iounit;
        regain_locks(restore);
    }
}

static void start_restore(struct request *request)
{
    struct restore *restore = (struct restore *)request;

    if (TAILQ_EMPTY(&request->inode->names)) {
        request_end(request, -ESTALE);
    } else if ((restore->fid = reach_by_name(request, request->inode))) {
        request_step(request, P9_TLOPEN, restore->fid)->open_flags = request->handle->flags;
        request_send(request, finish_reopen);
    }
}

static void end_restore(struct request *request, int error)
{
    struct handle *handle = request->handle;

    handle->restoring = false;
    if (error) {
        handle->restore_error = error;
        handle->restore_failed_at = clock_now();
        if (held_find(handle->inode, handle, NULL))
            lose_locks(request);
    }
    request_wake(&handle->inode->waiters);
}

static int begin_restore(struct mount *mount, struct handle *handle)
{
    static const struct request_kind kind = {
        .size = sizeof(struct restore), .start = start_restore, .ended = end_restore};

    if (handle->restoring)
        return 0;
    struct restore *restore = request_new_errand(mount, &kind, handle->inode);
    if (!restore)
        return -ENOMEM;
    struct request *request = &restore->request;
    restore->mtime = handle->inode->attributes.mtime;
    restore->written = handle->inode->written;
    request->handle = handle_hold(handle);
    handle->restoring = true;
    int error = caller_copy(&request->caller, &handle->opener);
    if (error)
        request_end(request, error);
    else
        request_start_soon(request);
    return error;
}

void handle_restore_all(struct mount *mount, struct inode *inode)
{
    struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (!inode_is_directory(inode) && !handle->lost_lock)
            begin_restore(mount, handle); /* if this fails, its next use tries again */
    }
}

struct fid *handle_fid(struct request *request, struct handle *handle)
{
    if (!request_is_online(request))
        return NULL;
    if (fid_is_current(handle->fid))
        return request_hold_fid(request, handle->fid);
    int error = handle->lost_lock ? -EIO
                : handle->restore_failed_at > request->arrived
                    ? handle->restore_error
                    : begin_restore(request->mount, handle);
    if (error)
        request_end(request, error);
    else
        request_wait(request, &handle->inode->waiters);
    return NULL;
}

bool handle_all_are_settled(struct request *request)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &request->inode->handles, link) {
        if (handle->restoring) {
            request_wait(request, &request->inode->waiters);
            return false;
        }
    }
    return true;
}
