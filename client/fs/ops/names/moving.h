/* The request that takes a name from a file: a removal or a rename.
 *
 * If a connection ends before the reply, it is in doubt, and looks at the names. It is repeated
 * only if the very same file is still where it was.
 *
 * One that is deferred changes our dentries only with its reply, so that earlier entries of the
 * pipeline can still find their files by name. Until then, whatever uses those names waits. */
#pragma once

#include "client/fs/core/request.h"

/* The request's `inode` and `other` are the directories; a removal has no `other`. Its `source` is
 * what had the name, and its `target` what had the new name, as far as they were known. */
struct moving {
    struct request request;
    uint32_t flags;
    bool by_fid;        /* the server lacks Tunlinkat or Trenameat */
    bool not_at_target; /* in doubt, and the new name has been looked at */
    bool is_deferred;
    bool awaits_names; /* they are in the pipeline, so it has yet to learn what has them */
    /* The connections on which it arrived, and on which `source` was last found under the name. */
    uint64_t epoch, checked_epoch;
    struct fid *from, *to, *fid;
    char name[P9_NAME_MAX + 1], new_name[P9_NAME_MAX + 1];
};

/* As request_new. It is a removal until it is given an `other` and a `new_name`. */
struct moving *moving_new(const struct call *call, struct inode *parent, const char *name,
                          uint32_t flags);
/* Sets `source` and `target` from our dentries. */
void moving_find_files(struct moving *moving);
struct permit_key moving_permit_key(const struct moving *moving);
