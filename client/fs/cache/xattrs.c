/* What is known of extended attributes, which the kernel does not cache for FUSE. ls -l asks every
 * file for its ACLs or, from coreutils 9.4, for the list of its attributes. */
#include "client/fs/cache/rules.h"

#include <linux/xattr.h>
#include <stdlib.h>

enum {
    LONGEST_LIST = 1024,
};

enum acl_bit {
    ACCESS_ACL = 1,
    DEFAULT_ACL = 2,
};

static uint8_t acl_bit_of(const char *name)
{
    if (strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0)
        return ACCESS_ACL;
    return strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0 ? DEFAULT_ACL : 0;
}

static void forget(struct xattr_state *state)
{
    free(state->list);
    *state = (struct xattr_state){.changed = state->changed,
                                  .lacks_capability = state->lacks_capability};
}

void outdate_xattrs(struct inode *inode, uint64_t sequence)
{
    forget(&inode->cached.xattrs);
    inode->cached.xattrs.changed = MAX(inode->cached.xattrs.changed, sequence);
}

/* Returns whether a fact under this ticket may be kept. All of an inode's expire together. */
static bool admit(struct cache *cache, struct inode *inode, struct ticket ticket)
{
    struct xattr_state *state = &inode->cached.xattrs;
    const struct dentry *dentry = inode_dentry(inode);
    const struct inode *watcher = watcher_of(inode);

    /* Unlike a directory's times, its extended attributes are reported to its parent's watch. That
     * does not hold for the root of a mount, whose gen differs. */
    if (inode_is_directory(inode) && dentry && dentry->cached.is_watched &&
        inode->attributes.gen == dentry->parent->attributes.gen)
        watcher = dentry->parent;
    uint64_t expires = expiry_under(cache, watcher, ticket);
    if (state->changed > ticket.sequence || expires == 0)
        return false;
    if (state->expires <= ticket.time)
        forget(state);
    state->expires = state->expires ? MIN(state->expires, expires) : expires;
    track_inode(cache, inode, watcher, ticket, expires);
    return true;
}

bool cache_lacks_xattr(const struct inode *inode, const char *name, uint64_t now)
{
    const struct xattr_state *state = &inode->cached.xattrs;

    if (strcmp(name, XATTR_NAME_CAPS) == 0)
        return state->lacks_capability;
    return state->expires > now && state->absent_acls & acl_bit_of(name);
}

bool cache_has_xattr_list(const struct inode *inode, uint32_t user, uint64_t now,
                          struct p9_payload *list)
{
    const struct xattr_state *state = &inode->cached.xattrs;

    *list = (struct p9_payload){state->list, state->list_size};
    return state->expires > now && state->has_list && state->list_user == user;
}

void cache_fill_no_xattr(struct cache *cache, struct inode *inode, const char *name,
                         struct ticket ticket)
{
    if (acl_bit_of(name) && admit(cache, inode, ticket))
        inode->cached.xattrs.absent_acls |= acl_bit_of(name);
}

void cache_fill_xattr_list(struct cache *cache, struct inode *inode, uint32_t user,
                           struct p9_payload list, struct ticket ticket)
{
    struct xattr_state *state = &inode->cached.xattrs;

    if (list.count > LONGEST_LIST || !admit(cache, inode, ticket))
        return;
    free(state->list);
    state->list = list.count > 0 ? malloc(list.count) : NULL;
    if (state->list)
        memcpy(state->list, list.data, list.count);
    state->has_list = state->list || list.count == 0;
    state->list_size = list.count;
    state->list_user = user;
}

void cache_fill_no_capability(struct inode *inode)
{
    inode->cached.xattrs.lacks_capability = true;
}

void cache_forget_capability(struct inode *inode)
{
    inode->cached.xattrs.lacks_capability = false;
}
