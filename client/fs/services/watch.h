/* Asks ninepind to report changes in the directories that the kernel has looked into, and passes on
 * those that contradict what the kernel was told. */
#pragma once

#include "client/rpc/fid.h"

struct inode;
struct mount;
struct request;

struct watcher {
    struct rpc_call call;
    struct event *pause;
    bool listening;
    unsigned hurried; /* by requests that may be waiting at a Tbarrier */
};

/* Returns 0 or -ENOMEM. */
int watcher_open(struct mount *mount);
/* Call it for each new connection. */
void watcher_listen(struct mount *mount);
/* Accepts a zeroed watcher. */
void watcher_close(struct watcher *watcher);

/* Between these two, changes are fetched without a pause. */
void watcher_hurry(struct mount *mount);
void watcher_relax(struct mount *mount);

/* Whether a Tbarrier is needed, and possible, to be sure of having heard of all changes so far. */
bool watch_has_barrier(const struct mount *mount);
/* For when changes may have been missed. */
void watch_distrust_all(struct mount *mount);

/* Adds a Twatch if the directory needs one. `fid` is the one that fid_lookup() gave for it. */
void watch_add_step(struct request *request, struct inode *directory, const struct fid *fid);
/* Takes in the answer to that step, if the request's chain had it. */
void watch_note_reply(struct request *request);
