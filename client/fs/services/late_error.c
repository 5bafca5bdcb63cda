#include "client/fs/services/late_error.h"

enum {
    MOST_GUEST_ERRORS = 1024, /* each holds an inode, which a guest may long have forgotten */
};

void late_error_keep(struct fs *fs, struct inode *inode, int error)
{
    bool is_new = !inode->late_error;

    inode->late_error = error;
    if (!is_new || inode == fs->cache.root)
        return;
    inode_hold(inode);
    TAILQ_INSERT_TAIL(&fs->late_errors.inodes, inode, late_error_link);
    fs->late_errors.count++;
    if (fs->kernel.is_guest && fs->late_errors.count > MOST_GUEST_ERRORS)
        late_error_forget(fs, TAILQ_FIRST(&fs->late_errors.inodes));
}

void late_error_record(struct fs *fs, struct inode *inode, int error)
{
    struct handle *handle;

    log_limited(&fs->log_limit, "a write to %s failed after it was acknowledged: %s",
                inode_label(inode), strerror(-error));
    fs->lost_writes |= fs->stopping;
    LIST_FOREACH (handle, &inode->handles, link)
        handle->sync_error = error;
    late_error_keep(fs, inode, error);
    late_error_keep(fs, fs->cache.root, error);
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
    if (inode == fs->cache.root)
        return;
    TAILQ_REMOVE(&fs->late_errors.inodes, inode, late_error_link);
    fs->late_errors.count--;
    inode_release(&fs->cache, inode);
}
