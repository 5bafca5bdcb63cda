/* Turns names and paths into fids, for clients that keep no tree of inodes as the mount does.
 *
 * For the session's thread. The functions that block follow the rules of blocking.h. A fid that is
 * handed out is the caller's, to give to session_clunk. */
#pragma once

#include "client/rpc/session.h"

#include <limits.h>

/* A Twalk from `from` to a new fid, which is in walk.newfid: by one name, or a clone if `name` is
 * empty. The request borrows the name. Pass the call's result to walk_finish. */
struct p9_message walk_request(struct session *session, uint32_t from, struct p9_string name);
/* Returns 0 if the new fid exists. Otherwise frees its number and returns the error, which for an
 * Rwalk that stops short is -ENOENT. */
int walk_finish(struct session *session, const struct p9_message *request, int error,
                const struct p9_message *reply);

/* Blocks for the two above. Leaves P9_NOFID in `to` on failure. */
int walk_name(struct session *session, uint32_t from, const char *name, uint32_t *to);

/* A server follows no symbolic links, so a client that wants that must do it. */
enum walk_mode {
    WALK_LITERAL,      /* follows no link, and leaves ".." and all checks of names to the server */
    WALK_FOLLOW_INNER, /* as lstat(2): not a link in last place, unless a slash follows */
    WALK_FOLLOW_ALL,   /* as stat(2) */
};

/* Blocks, and walks from the attached root. The modes that follow links return -EXDEV for a path
 * that would leave the export. `interrupted` may be NULL; once it is nonzero, the next step fails
 * with -EINTR. Leaves P9_NOFID in `fid` on failure. */
int walk_path(struct session *session, const char *path, enum walk_mode mode,
              const int *interrupted, uint32_t *fid);

/* Copies the target out of an Rreadlink. Returns -EPROTO if no symbolic link could have it. */
int walk_copy_link_target(const struct p9_message *reply, char target[PATH_MAX]);
/* Blocks for Treadlink. Leaves `target` empty on failure. */
int walk_read_link(struct session *session, uint32_t fid, char target[PATH_MAX]);
