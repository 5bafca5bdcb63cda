#include "client/fs/cache/xattrs.h"

#include "client/fs/cache/cache.h"

#include <linux/xattr.h>

enum {
    ACCESS_BIT = 1,
    DEFAULT_BIT = 2,
};

static uint8_t bit_of(const char *name)
{
    return strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0    ? ACCESS_BIT
           : strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0 ? DEFAULT_BIT
                                                             : 0;
}

/* The bits that still hold. */
static uint8_t lacking(const struct mount *mount, const struct inode *inode)
{
    uint64_t asked = inode->absence.asked;
    const struct dentry *name = TAILQ_FIRST(&inode->names);
    /* Unlike a directory's times, its ACL is reported to its parent's watch. */
    uint64_t lifetime = cache_lifetime(mount, name ? name->directory : inode, asked);
    bool distrusted = name && name->directory->distrusted_at > asked;
    bool changed = MAX(inode->changed_at, inode->ctime_moved_at) > asked;

    return distrusted || changed || asked + lifetime < clock_now() ? 0 : inode->absence.lacking;
}

bool absence_is_known(const struct mount *mount, const struct inode *inode, const char *name)
{
    return lacking(mount, inode) & bit_of(name);
}

void absence_note(const struct mount *mount, struct inode *inode, const char *name, uint64_t asked)
{
    uint8_t earlier = lacking(mount, inode);

    if (bit_of(name))
        inode->absence = (struct absence){earlier ? MIN(inode->absence.asked, asked) : asked,
                                          earlier | bit_of(name)};
}

void absence_note_all(const struct mount *mount, struct inode *inode, uint64_t asked)
{
    if (mount->options->acls)
        inode->absence = (struct absence){asked, ACCESS_BIT | DEFAULT_BIT};
}
