#include "client/fs/services/late_error.h"

void late_error_keep(struct inode *inode, int error)
{
    if (!inode->late_error)
        inode_hold(inode);
    inode->late_error = error;
}

void late_error_record(struct fs *fs, struct inode *inode, int error)
{
    struct handle *handle;

    log_limited(&fs->log_limit, "a write to %s failed after it was acknowledged: %s",
                inode_label(inode), strerror(-error));
    fs->lost_writes |= fs->stopping;
    LIST_FOREACH (handle, &inode->handles, link)
        handle->sync_error = error;
    late_error_keep(inode, error);
    late_error_keep(fs->cache.root, error);
    /* The kernel has the bytes, and the size, that the file did not get. */
    cache_drop_attributes(&fs->cache, inode);
    cache_drop_data(&fs->cache, inode);
}

int late_error_take(struct fs *fs, struct handle *handle)
{
    int error = handle->sync_error ? handle->sync_error : handle->inode->late_error;

    handle->sync_error = handle->write_error = 0;
    late_error_forget(fs, handle->inode);
    return error;
}

void late_error_forget(struct fs *fs, struct inode *inode)
{
    if (!inode->late_error)
        return;
    inode->late_error = 0;
    inode_release(&fs->cache, inode);
}
