#include "client/fs/cache_hooks.h"

#include "client/fs/core/cookie.h"
#include "client/fs/core/path_fid.h"
#include "client/fs/events/view.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/lock_stamp.h"

#include <malloc.h>
#include <stdlib.h>

enum {
    INODES_WORTH_A_TRIM = 4096,
};

static void drop_attributes(void *context, struct inode *inode)
{
    struct fs *fs = context;

    /* The notice would be retried, and could hit the file when the kernel has just begun to read.
     */
    if (inode->lookups > 0 || inode == fs->cache.root)
        fs->frontend->ops->drop_attributes(fs->frontend, inode);
}

static void drop_pages(void *context, struct inode *inode)
{
    struct fs *fs = context;

    fs->frontend->ops->drop_pages(fs->frontend, inode);
}

static void drop_name(void *context, struct inode *directory, const char *name, bool expire_only)
{
    struct fs *fs = context;

    fs->frontend->ops->drop_name(fs->frontend, directory, name, expire_only);
}

static bool is_dropping_pages(void *context, struct inode *inode, uint64_t since)
{
    struct fs *fs = context;

    return fs->frontend->ops->is_dropping_pages(fs->frontend, inode, since);
}

static bool is_dropping_names(void *context, struct inode *directory)
{
    struct fs *fs = context;

    return fs->frontend->ops->is_dropping_names(fs->frontend, directory);
}

static void verify_dentry(void *context, struct inode *inode)
{
    fid_lookup_verify_dentry(context, inode, NULL);
}

static void filled(void *context, struct inode *inode, const struct p9_attributes *attributes,
                   struct ticket ticket)
{
    (void)context;
    lock_stamp_learn(inode, attributes, ticket);
}

static void changed(void *context, struct inode *inode)
{
    lock_stamp_refresh(context, inode);
}

static void losing_name(void *context, const struct dentry *dentry)
{
    struct fs *fs = context;

    view_keep(fs->replay, dentry);
    /* Another server's fid may be no more than the path that it was walked by. */
    if (!fs_has_dialect(fs))
        path_fid_drop_all(fs, dentry->inode);
}

/* By itself free(3) returns only the top of the heap to the system. */
static void trim_heap(struct fs *fs)
{
    size_t remaining = fs->cache.inode_count - 1;

    fs->inode_peak = MAX(fs->inode_peak, remaining);
    if (remaining <= fs->inode_peak / 4 && fs->inode_peak >= INODES_WORTH_A_TRIM) {
        fs->inode_peak = remaining;
        malloc_trim(0);
    }
}

static void freeing(void *context, struct inode *inode)
{
    path_fid_drop_all(context, inode);
    view_forget_inode(inode);
    cookie_jar_free(context, inode->cookies);
    free(inode->lock_stamp);
    free(inode->link_target);
    trim_heap(context);
}

const struct cache_hooks fs_cache_hooks = {.drop_attributes = drop_attributes,
                                           .drop_pages = drop_pages,
                                           .drop_name = drop_name,
                                           .is_dropping_pages = is_dropping_pages,
                                           .is_dropping_names = is_dropping_names,
                                           .verify_dentry = verify_dentry,
                                           .filled = filled,
                                           .changed = changed,
                                           .losing_name = losing_name,
                                           .freeing = freeing};
