#include "client/fs/services/late_error.h"

#include "client/fs/core/pipeline.h"

enum {
    MOST_GUEST_ERRORS = 1024, /* each holds an inode, which a guest may long have forgotten */
};

void late_error_keep(struct fs *fs, struct inode *inode, int error)
{
    bool is_new = !inode->late_error;

    inode->late_error = error;
    inode->late_error_is_known = false;
    if (!is_new || inode == fs->cache.root)
        return;
    inode_hold(inode);
    TAILQ_INSERT_TAIL(&fs->late_errors.inodes, inode, late_error_link);
    fs->late_errors.count++;
    if (fs->kernel.is_guest && fs->late_errors.count > MOST_GUEST_ERRORS)
        late_error_forget(fs, TAILQ_FIRST(&fs->late_errors.inodes));
}

/* The first error is kept, since later ones may only follow from it. `directory` may be NULL. */
static void keep_above(struct fs *fs, struct inode *directory, int error)
{
    fs->lost_writes |= fs->stopping;
    late_error_keep(fs, fs->cache.root, error);
    if (!fs_is_relaxed(fs))
        return;
    fs->write_refused_at = clock_now();
    fs->late_errors.has_untold = true;
    permit_withdraw_all(&fs->permits);
    if (!fs->late_errors.below_root)
        fs->late_errors.below_root = error;
    while (directory && directory != fs->cache.root) {
        late_error_keep(fs, directory, directory->late_error ? directory->late_error : error);
        directory = inode_dentry(directory) ? inode_dentry(directory)->parent : NULL;
    }
}

static void keep_in_file(struct fs *fs, struct inode *inode, int error)
{
    struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link)
        handle->sync_error = error;
    late_error_keep(fs, inode, error);
    if (fs_is_relaxed(fs))
        fs->late_errors.unseen = error;
}

/* Where close does not wait, the log is the only list of what was lost. It stays short by itself,
 * since nothing is deferred for a while after a failure. */
static void log_failure(struct fs *fs, const char *what, const char *path, int error)
{
    struct log_limit none = {0};
    bool is_limited = fs->kernel.is_guest || !fs_is_relaxed(fs);

    log_limited(is_limited ? &fs->log_limit : &none, "%s %s failed after it was acknowledged: %s",
                what, path, strerror(-error));
}

void late_error_record_name(struct fs *fs, const char *what, struct cache_name name, int error)
{
    if (!name.inode || name.inode->late_error != error)
        log_failure(fs, what, inode_path(name.parent, name.name).text, error);
    keep_above(fs, name.parent, error);
    if (name.inode)
        keep_in_file(fs, name.inode, error);
}

void late_error_hold_name(const struct fs *fs, const struct inode *inode, struct last_name *last)
{
    const struct dentry *dentry = inode_dentry(inode);

    if (!dentry || !fs_is_relaxed(fs))
        return;
    last->parent = inode_hold(dentry->parent);
    memcpy(last->name, dentry->name, strlen(dentry->name) + 1);
}

void late_error_record(struct fs *fs, struct inode *inode, int error)
{
    late_error_record_change(fs, "a write to", inode, &(struct last_name){0}, error);
}

void late_error_record_change(struct fs *fs, const char *what, struct inode *inode,
                              const struct last_name *last, int error)
{
    const struct dentry *dentry = inode_dentry(inode);

    /* The failure of its creation stands for all that follows. */
    if (inode->existence == INODE_NEVER_MADE)
        return;
    if (dentry) {
        late_error_record_name(fs, what, (struct cache_name){dentry->parent, dentry->name, inode},
                               error);
    } else if (last->parent) {
        late_error_record_name(fs, what, (struct cache_name){last->parent, last->name, inode},
                               error);
    } else {
        log_failure(fs, what, inode_label(inode), error);
        keep_above(fs, NULL, error);
        keep_in_file(fs, inode, error);
    }
    /* The kernel has the bytes, and the size, that the file did not get. */
    cache_drop_attributes(&fs->cache, inode);
    cache_drop_data(&fs->cache, inode);
}

int late_error_take(struct fs *fs, struct handle *handle)
{
    int error = handle->sync_error ? handle->sync_error : handle->inode->late_error;

    handle->sync_error = handle->write_error = 0;
    late_error_forget(fs, handle->inode);
    return late_error_tell(fs, error);
}

static void mark_known_below(struct fs *fs, const struct inode *top)
{
    struct inode *inode;

    TAILQ_FOREACH (inode, &fs->late_errors.inodes, late_error_link) {
        if (inode_is_directory(inode) && inode_is_inside(inode, top))
            inode->late_error_is_known = true;
    }
}

int late_error_take_below(struct fs *fs, struct inode *directory)
{
    bool is_root = directory == fs->cache.root;
    int error = is_root ? fs->late_errors.below_root : directory->late_error;

    if (is_root)
        fs->late_errors.below_root = 0;
    else
        late_error_forget(fs, directory);
    if (error)
        mark_known_below(fs, directory);
    return late_error_tell(fs, error);
}

int late_error_against_rename(const struct inode *inode)
{
    return inode->late_error_is_known ? 0 : inode->late_error;
}

int late_error_protecting(const struct fs *fs, const struct inode *file, uint64_t arrival)
{
    bool is_protected =
        !file->late_error && !inode_is_directory(file) && pipeline_backs_off(fs, arrival);

    return is_protected ? fs->late_errors.unseen : 0;
}

int late_error_tell(struct fs *fs, int error)
{
    if (error) {
        fs->late_errors.unseen = 0;
        fs->late_errors.has_untold = false;
    }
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
