/* What the requests that make a name have in common: create.c, mknod.c and deferred_make.c.
 *
 * If a connection ends before the reply, such a request is in doubt, and looks at the name. The
 * file is made again only if it is absent, and taken for ours only if it is just what was asked
 * for. */
#pragma once

#include "client/fs/core/steps.h"

struct new_name {
    struct request request; /* its inode is the directory */
    mode_t mode, umask;
    struct fid *directory_fid, *fid;
    uint64_t watch_cookie; /* of a new directory, or 0 */
    bool awaits_barrier;
    char name[P9_NAME_MAX + 1];
};

/* As request_new, for a struct that begins with a new_name. */
void *new_name_request(const struct call *call, const struct request_kind *kind,
                       struct inode *parent, const char *name, mode_t mode);

/* The body of Tlcreate, Tmknod, Tmkdir or Tsymlink, less what is particular to each. */
struct p9_tcreate new_name_describe(const struct new_name *new_name);
/* Whether a file that was found has the type that was asked for, and no more permissions. */
bool new_name_has_mode(const struct new_name *new_name, const struct p9_attributes *found);
/* Tells the cache what has come of the chain, whatever that is. If `fid` got attributes, it fills
 * in `entry` and returns 0 or a negative errno; else it returns `error`. */
int new_name_note_result(struct new_name *new_name, int error, struct cache_entry *entry);
/* Has a NEW request wait its turn in the pipeline, if the mount has one, and starts it. */
void new_name_start(struct new_name *new_name);
/* The checks that come before the steps. Sets `directory_fid`. */
MUST_USE int new_name_check(struct new_name *new_name);
/* Instead, for a request in doubt: a check that adds the steps which look at the name. Sets `fid`.
 */
MUST_USE int new_name_add_lookup(struct new_name *new_name);
/* For a new directory, whose `fid` has just been walked: adds the steps that watch it, get its
 * attributes, and find that nobody was quick enough to put something in it unseen. */
void new_name_add_directory_steps(struct new_name *new_name);
/* Whether those have found it watched, and empty. */
bool new_name_is_watched(const struct new_name *new_name);
bool new_name_is_empty(const struct new_name *new_name);
/* For the end of a chain whose caller may take its success for a lock, as with O_EXCL or mkdir(2).
 */
void new_name_add_barrier(struct new_name *new_name);

struct permit_key new_name_permit_key(const struct new_name *new_name);
/* Leaves the pipeline, and returns the ticket for what the chain has found in the directory. */
struct ticket new_name_leave_pipeline(struct new_name *new_name);
/* For the kind's `ended`. */
void new_name_end(struct request *request, int error);
