/* Locks that went with a connection and could not be regained, while their holders still believe in
 * them. Nothing can tell a program that, so its changes fail until it unlocks or closes the file.
 * That goes for changes to any file: SQLite, for one, commits by removing its journal. */
#pragma once

#include "client/fs/core/lock_table.h"
#include "client/fs/core/request.h"

/* Gives up all the locks that were taken through the handle, which fails from then on. */
void lost_lock_declare(struct fs *fs, struct handle *handle, const char *why);
/* Whether the request's caller made it while it believed in a lost lock. */
bool lost_lock_forbids(const struct request *request);

/* Forgets those of the inode that `unlock`, with its owner and range, covers. */
void lost_lock_unlock(struct fs *fs, const struct inode *inode, const struct held_lock *unlock);
/* Forgets those that were taken through the handle. */
void lost_lock_close(struct fs *fs, const struct handle *handle);
