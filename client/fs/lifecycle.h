/* Opens, stops and closes the file system. This and ops/ops.h are what a front end calls. */
#pragma once

#include "client/fs/core/fs.h"

/* Connects, and finds the root; that blocks. On failure it logs why and returns a negative errno.
 * Close it in either case. `fs` must not move, and borrows the other two until it is closed. The
 * front end is not called before fs_start. */
int fs_open(struct fs *fs, const struct fs_settings *settings, struct frontend *frontend);
/* The front end is ready. From now on the caller runs fs->base, until that is broken out of. */
void fs_start(struct fs *fs);
/* For FUSE_INIT. */
void fs_set_kernel_features(struct fs *fs, struct kernel_features features);
/* Sends what is pending, and then ends the loop. If that takes too long, or with `at_once`, it sets
 * fs->lost_writes. May be repeated. */
void fs_stop(struct fs *fs, bool at_once);
void fs_close(struct fs *fs);
