/* What a request may have to wait for before it sends anything. Each is a check as in request.h: it
 * returns READY, WAITING or a negative errno. See also fid_lookup.h, recovery.h and lock_steps.h.
 *
 * A server runs requests in any order, and writes are acknowledged to the kernel early. So whatever
 * could observe or undo a write must first wait for it. */
#pragma once

#include "client/fs/core/request.h"

/* The server is connected, and the locks of the last connection have been regained or given up.
 * A change that is not pipelined comes after all that are. This also fails a change that a lost
 * connection or a lost lock has made unsafe. */
MUST_USE int check_online(struct request *request);
/* The server has made the file, or for a pipelined request has been asked to. */
MUST_USE int check_made(struct request *request, struct inode *inode);
/* The next two pass a pipelined request, which keeps its place by itself. */
/* The pipelined changes to the name that arrived before the request have finished. */
MUST_USE int check_name(struct request *request, const struct inode *directory, const char *name);
/* So have the writes and pipelined changes to `inode`, which may be NULL. */
MUST_USE int check_writes(struct request *request, struct inode *inode);
/* The changes, to any file, that had been acknowledged when the request arrived have finished. */
MUST_USE int check_deferred_writes(struct request *request);
/* The kernel has sent the pages of the request's inode that shared mappings had dirtied. They then
 * count as writes that arrived before the request. */
MUST_USE int check_mappings(struct request *request);
/* None of the handles of the request's inode is being opened again after a reconnection. */
MUST_USE int check_not_recovering(struct request *request);
/* For a by_handle request that changes data through `fid`. If the caller is an ordinary user and
 * root has opened the file, its setuid and setgid bits have been cleared: the server would act as
 * root, and keep them. */
MUST_USE int check_setid_cleared(struct request *request, struct fid *fid);
