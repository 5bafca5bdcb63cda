#include "client/fs/cache/lease.h"

#include "client/fs/cache/cache.h"

bool lease_is_covered(const struct mount *mount, const struct inode *directory)
{
    return directory->watch == WATCH_VOUCHED && mount_has_feature(mount, P9_FEATURE_BARRIER);
}

void lease_note(struct mount *mount, struct dentry *name)
{
    if (!name || mount->options->cache != CACHE_AUTO)
        return;
    const struct inode *inode = name->inode;
    bool has_own_watch = inode && inode_is_directory(inode);
    if (lease_is_covered(mount, name->directory) &&
        (!has_own_watch || lease_is_covered(mount, inode)))
        return;
    if (!name->leased_at)
        TAILQ_INSERT_TAIL(&mount->leased_names, name, lease_link);
    name->leased_at = clock_now();
}

void lease_forget(struct mount *mount, struct dentry *name)
{
    if (name->leased_at)
        TAILQ_REMOVE(&mount->leased_names, name, lease_link);
    name->leased_at = 0;
}

static void revoke_directory(struct mount *mount, struct inode *directory)
{
    if (lease_is_covered(mount, directory))
        return;
    directory->entries_changed_at = clock_now();
    cache_drop_attributes(mount, directory);
    cache_drop_data(mount, directory);
}

void lease_revoke_all(struct mount *mount, const struct inode *locked)
{
    bool vouched_too = mount_has_dialect(mount) && !mount_has_feature(mount, P9_FEATURE_BARRIER);
    uint64_t longest = vouched_too ? CACHE_VOUCHED_LIFETIME : CACHE_UNVOUCHED_LIFETIME;

    if (mount->options->cache != CACHE_AUTO)
        return;
    mount->leases_revoked_at = clock_now();
    revoke_directory(mount, mount->root);
    for (struct dentry *name; (name = TAILQ_FIRST(&mount->leased_names));) {
        bool has_expired = name->leased_at + longest < mount->leases_revoked_at;
        struct inode *inode = name->inode;
        lease_forget(mount, name);
        if (has_expired)
            continue;
        if (!lease_is_covered(mount, name->directory))
            cache_expire_name(mount, name);
        if (inode && inode_is_directory(inode))
            revoke_directory(mount, inode);
        else if (inode && inode != locked)
            cache_distrust_file(mount, inode);
    }
}
