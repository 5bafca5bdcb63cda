/* What a request sends to the server: a chain of 9P messages, its steps, or one large read or
 * write. Under the dialect a chain is one round trip; other servers get its steps one by one.
 *
 * Adding steps cannot fail. If there was no memory for a fid, steps_send says so. */
#pragma once

#include "client/fs/core/request.h"

/* A fid that is the request's until it starts again or ends. */
struct fid *steps_new_fid(struct request *request);
struct fid *steps_hold_fid(struct request *request, struct fid *fid);

/* Appends a step for the caller to fill in. `fid` is NULL for a message that has none. */
struct p9_message *steps_add(struct request *request, uint8_t type, const struct fid *fid);
void steps_add_getattr(struct request *request, const struct fid *fid);
/* Adds a walk to a new fid, which it returns. A NULL name clones `from`. */
struct fid *steps_add_walk(struct request *request, const struct fid *from, const char *name);
/* Adds a Twatch, as the first step, if the directory needs one. `fid` is from fid_lookup. */
void steps_add_watch(struct request *request, struct inode *directory, const struct fid *fid);
/* For the end of a chain that opens `fid` with these flags of open(2): see handle_traits_of. */
void steps_add_statfs_for_open(struct request *request, const struct fid *fid, int flags);
/* For the end of a chain that changes a directory's entries. A kernel that checks permissions asks
 * for the directory's attributes after each such change, so then they are fetched along with it. */
void steps_add_directory_refresh(struct request *request, const struct fid *fid);
/* Empties the chain but keeps the fids, for a finish that sends more. */
void steps_clear(struct request *request);

/* Send the steps, or request->io once it is filled in, and return a status. `finish` gets the error
 * of the first step that failed. It never sees a lost connection: the request starts again. */
MUST_USE int steps_send(struct request *request, request_finish_fn *finish);
/* For the chain of a request that may be pipelined, which lets the next entry follow. */
MUST_USE int steps_send_change(struct request *request, request_finish_fn *finish);
MUST_USE int steps_send_io(struct request *request, request_finish_fn *finish);

/* For `finish`: the reply to the first step of that type, or NULL if none has succeeded. Strings
 * and payloads are there only in the reply to the last step, and only until `finish` returns. */
const struct p9_message *steps_reply(const struct request *request, uint8_t type);
/* Likewise for a step on that fid, and for what its Tgetattr found. Both accept a NULL fid. */
const struct p9_message *steps_reply_on(const struct request *request, uint8_t type,
                                        const struct fid *fid);
const struct p9_attributes *steps_attributes(const struct request *request, const struct fid *fid);

/* The request's caller, with its groups if the server wants them. */
const struct caller *steps_caller(struct request *request);
/* Whether the caller is in that group. */
enum membership steps_caller_membership(struct request *request, uint32_t gid);
