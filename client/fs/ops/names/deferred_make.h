/* Makes a file, directory or symbolic link without waiting for the server.
 *
 * That is done only in a directory that the mount has to itself, since elsewhere O_EXCL and
 * mkdir(2) serve as locks. The kernel gets an inode that is INODE_TO_BE_MADE, with predicted
 * attributes that have expired already, so that a stat(2) asks for the real ones, and waits. */
#pragma once

#include "client/fs/core/fs.h"

struct new_file {
    mode_t mode; /* with its type */
    int flags;   /* of open(2), for a regular file */
    const char *link_target;
};

/* Returns false, and leaves the call alone, if it has to wait after all. */
bool deferred_make(const struct call *call, struct inode *parent, const char *name,
                   struct new_file file);
