#include "client/fs/services/late_error.h"

#include "client/fs/cache/cache.h"

void late_error_record(struct mount *mount, struct inode *inode, int error)
{
    struct handle *handle;

    log_limited(&mount->log_limit, "a write to %s failed after it was acknowledged: %s",
                inode_label(inode), strerror(-error));
    mount->lost_writes |= mount->stopping;
    LIST_FOREACH (handle, &inode->handles, link)
        handle->sync_error = error;
    if (!inode->late_error)
        inode_hold(inode);
    inode->late_error = error;
    /* The kernel has the bytes, and the size, that the file did not get. */
    cache_drop_attributes(mount, inode);
    cache_drop_data(mount, inode);
}

int late_error_take(struct mount *mount, struct handle *handle)
{
    int error = handle->sync_error ? handle->sync_error : handle->inode->late_error;

    handle->sync_error = handle->write_error = 0;
    late_error_forget(mount, handle->inode);
    return error;
}

void late_error_forget(struct mount *mount, struct inode *inode)
{
    if (!inode->late_error)
        return;
    inode->late_error = 0;
    inode_release(mount, inode);
}
