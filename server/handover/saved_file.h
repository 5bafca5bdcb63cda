/* What a fid reads and writes, in a state: an open file with its locks, or the value of an extended
 * attribute. On the main thread, while the shards are parked. Results are 0 or a negative errno. */
#pragma once

#include "server/session/session.h"

int saved_file_write(struct state *state, unsigned field, struct file *file);
void saved_file_write_xattr(struct state *state, unsigned field, const struct xattr *xattr);

/* These two give it to a fid that has its node. */
int saved_file_read(const struct record *saved, struct session *session, struct fid *fid);
int saved_file_read_xattr(const struct record *saved, struct fid *fid);
