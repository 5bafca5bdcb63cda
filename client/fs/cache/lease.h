/* Whoever is granted a lock must see all that its last holder did, in any file or directory.
 *
 * For what a watch vouches for, Tbarrier brings the changes in. The rest is kept on a timeout
 * alone, so those names are listed here, and all of them are made to expire at the next grant. */
#pragma once

#include "client/fs/cache/inode.h"

/* Whether a Tbarrier covers the directory's entries, and its own attributes. */
bool lease_is_covered(const struct mount *mount, const struct inode *directory);

/* The name, or the attributes of its inode, have just been learned. Accepts NULL. */
void lease_note(struct mount *mount, struct dentry *name);
void lease_forget(struct mount *mount, struct dentry *name);

/* Posts the notices. The attributes and pages of `locked` are the caller's business. */
void lease_revoke_all(struct mount *mount, const struct inode *locked);
