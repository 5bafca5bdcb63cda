/* Locks on the wire. */
#pragma once

#include "client/fs/core/lock_table.h"
#include "client/fs/core/steps.h"

/* Adds the Tlock that asks for `lock`, and returns it. */
struct p9_message *lock_steps_add(struct request *request, const struct fid *fid,
                                  const struct held_lock *lock);
/* A check, as in request.h: the request's inode has no lock that lock_table_find would find. It
 * unlocks any that there are. */
MUST_USE int check_locks_released(struct request *request, const struct handle *handle,
                                  const struct lock_owner *owner);
