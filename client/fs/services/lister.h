/* Handles for directories that the kernel has opened without telling us.
 *
 * With FUSE_NO_OPENDIR_SUPPORT there is neither OPENDIR nor RELEASEDIR, which saves two requests
 * for each listing. All who list a directory then share one handle, its lister. */
#pragma once

#include "client/fs/core/handle.h"

enum {
    MAX_LISTERS = 256,
};

/* Returns 0 or -ENOMEM. */
int listers_open(struct fs *fs);

/* Borrowed, or NULL. It lasts until lister_end, or until too many others are being listed. */
struct handle *lister_get(struct fs *fs, struct inode *directory);
/* Does nothing if the directory has none. */
void lister_end(struct fs *fs, struct inode *directory);
