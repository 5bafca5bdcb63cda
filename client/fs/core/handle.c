#include "client/fs/core/handle.h"

#include "client/fs/services/lost_lock.h"
#include "client/fs/services/recovery.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>

/* With less free space than this, a write that has been acknowledged could well fail. */
#define LEAST_ROOM (16 * MIB)
#define LISTER_IDLE_TIME SECOND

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

void handle_step_statfs(struct request *request, const struct fid *fid, int flags)
{
    if ((flags & O_ACCMODE) != O_RDONLY && mount_has_dialect(request->mount))
        request_step(request, P9_TSTATFS, fid);
}

struct filesystem_traits handle_traits_of(const struct request *request, const struct inode *inode)
{
    const struct p9_message *reply = request_reply(request, P9_TSTATFS);
    const struct dentry *name = TAILQ_FIRST(&inode->names);
    /* Only local file systems are vouched for. */
    struct filesystem_traits traits = {.close_may_fail =
                                           !name || name->directory->watch != WATCH_VOUCHED};

    if (!reply)
        return traits;
    const struct p9_rstatfs *figures = &reply->statfs;
    if (mount_has_feature(request->mount, P9_FEATURE_FFLUSH))
        traits.close_may_fail = !p9_filesystem_is_local(figures->type);
    traits.is_nearly_full =
        figures->blocks > 0 && figures->bavail < LEAST_ROOM / MAX(figures->bsize, 1);
    return traits;
}

struct handle *handle_hold(struct handle *handle)
{
    handle->references++;
    return handle;
}

static void free_handle(struct mount *mount, struct handle *handle)
{
    struct inode *inode = handle->inode;

    readahead_drop(handle);
    lock_table_remove(&inode->locks, handle, NULL);
    lost_lock_close(mount, handle);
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

static void close_idle_listers_later(struct mount *mount)
{
    struct timeval delay = clock_timeval(LISTER_IDLE_TIME);

    if (!evtimer_pending(mount->lister_timer, NULL))
        evtimer_add(mount->lister_timer, &delay);
}

/* Nothing tells us of a listing that was left unfinished, and on a submount its open fid would keep
 * the host from unmounting. Elsewhere the fid stays, since some file systems' offsets hold for one
 * open only. */
void handle_close_idle_listers(evutil_socket_t fd, short what, void *context)
{
    struct mount *mount = context;
    struct handle *lister;

    (void)fd, (void)what;
    TAILQ_FOREACH (lister, &mount->listers, lister_link) {
        if (!inode_is_on_submount(mount, lister->inode))
            continue;
        if (lister->was_used || lister->references > 1) {
            close_idle_listers_later(mount);
        } else {
            fid_release(lister->fid);
            lister->fid = NULL;
        }
        lister->was_used = false;
    }
}

struct handle *handle_for_listing(struct mount *mount, struct inode *directory)
{
    if (inode_is_on_submount(mount, directory))
        close_idle_listers_later(mount);
    if (directory->lister) {
        directory->lister->was_used = true;
        return directory->lister;
    }
    if (mount->lister_count == MOUNT_LISTERS)
        handle_end_listing(mount, TAILQ_FIRST(&mount->listers)->inode);
    directory->lister =
        handle_new(mount, &(struct caller){0}, directory, NULL, &(struct fuse_file_info){0});
    if (directory->lister) {
        TAILQ_INSERT_TAIL(&mount->listers, directory->lister, lister_link);
        mount->lister_count++;
        directory->lister->was_used = true;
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

bool handle_allows_dirty_pages(const struct inode *inode)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if ((handle->flags & P9_OPEN_ACCESS_MASK) == P9_OPEN_READ_WRITE)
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

struct fid *handle_fid(struct request *request, struct handle *handle)
{
    if (!request_is_online(request))
        return NULL;
    if (fid_is_current(handle->fid))
        return request_hold_fid(request, handle->fid);
    int error;
    if (handle->lost_lock)
        error = -EIO;
    else if (handle->restore_failed_at > request->arrived)
        error = handle->restore_error;
    else
        error = recovery_start_handle(request->mount, handle);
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
