#include "client/fs/core/handle.h"

#include "client/fs/core/lock_table.h"
#include "proto/convert.h"

#include <assert.h>
#include <stdlib.h>

/* With less free space than this, a write that has been acknowledged could well fail. */
#define LEAST_ROOM (16 * MIB)
/* The kernel's __FMODE_EXEC, which comes among the flags of FUSE_OPEN. */
#define KERNEL_FMODE_EXEC 0x20

uint32_t handle_wire_flags(const struct fs *fs, int flags)
{
    /* The dialect appends write by write. Elsewhere the flag would also send a mapping's pages to
     * the end of the file, so only a handle that cannot be mapped has it. */
    if (fs_has_dialect(fs) || (flags & O_ACCMODE) != O_WRONLY)
        flags &= ~O_APPEND;
    /* The kernel follows each synchronous write with an fsync. */
    return p9_open_flags_from_host(flags & (O_ACCMODE | O_APPEND | O_NOATIME));
}

/* The page cache would copy what a write-only handle never reads back, and would cut an append at
 * page boundaries, where another client's could get in between. */
static bool bypasses_pages(const struct fs *fs, int flags)
{
    bool write_only = (flags & O_ACCMODE) == O_WRONLY;

    /* A guest's pages cannot be dropped. Before Linux 6.6 this costs it its shared mappings. */
    if (fs->kernel.is_guest && !fs_caches(fs))
        return true;
    /* Such a kernel also keeps its cached pages over a direct_io write, and its readers would take
     * the zeros at the end of the last page for what was appended. */
    if (fs->kernel.is_guest && !fs->kernel.can_map_direct)
        return false;
    if (!fs->kernel.can_map_direct)
        return write_only && flags & O_APPEND;
    return write_only || flags & O_APPEND || !fs_caches(fs);
}

struct handle *handle_new(struct fs *fs, const struct caller *opener, struct inode *inode,
                          struct fid *fid, int flags)
{
    struct handle *handle = calloc(1, sizeof *handle);

    if (!handle || caller_copy(&handle->opener, opener) != 0) {
        free(handle);
        return NULL;
    }
    handle->inode = inode_hold(inode);
    handle->references = 1;
    handle->fid = fid ? fid_hold(fid) : NULL;
    handle->flags = handle_wire_flags(fs, flags);
    handle->is_direct = !inode_is_directory(inode) && bypasses_pages(fs, flags);
    handle->appends = flags & O_APPEND;
    handle->is_executed = flags & KERNEL_FMODE_EXEC;
    TAILQ_INIT(&handle->readahead.chunks);
    LIST_INSERT_HEAD(&inode->handles, handle, link);
    return handle;
}

struct host_traits handle_traits_of(const struct fs *fs, const struct inode *inode,
                                    const struct p9_message *statfs)
{
    const struct dentry *dentry = inode_dentry(inode);
    /* The server watches only local file systems. */
    struct host_traits traits = {.close_may_fail =
                                     !dentry || cache_watch_state(dentry->parent) != WATCH_ACTIVE};

    if (!statfs)
        return traits;
    const struct p9_rstatfs *figures = &statfs->statfs;
    if (fs_has_feature(fs, P9_FEATURE_FFLUSH))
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

void handle_release(struct fs *fs, struct handle *handle)
{
    if (!handle)
        return;
    handle->references--;
    if (handle->references > 0)
        return;
    struct inode *inode = handle->inode;
    assert(TAILQ_EMPTY(&handle->readahead.chunks));
    lock_table_remove(&inode->locks, handle, NULL);
    lock_table_remove(&fs->lost_locks, handle, NULL);
    LIST_REMOVE(handle, link);
    if (handle->awaits_open)
        TAILQ_REMOVE(&fs->lazy_opens.handles, handle, lazy_link);
    if (handle_is_writable(handle))
        cache_note_writer_closed(inode);
    if (!handle_has_writer(inode))
        cache_forget_capability(inode);
    buffer_release(handle->listing.buffer);
    fid_release(handle->fid);
    caller_free(&handle->opener);
    free(handle);
    inode_release(&fs->cache, inode);
}

bool handle_is_usable(const struct handle *handle)
{
    return fid_is_current(handle->fid) || (handle->is_lazy && !handle->recovery_error) ||
           handle->inode->existence == INODE_TO_BE_MADE;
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
