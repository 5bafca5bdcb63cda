/* The locks that were taken through one handle, in a state. The host's side of them needs no
 * saving, since it belongs to the open file descriptions, which are passed on.
 *
 * On the main thread, while the handle's session is quiet. Both functions return 0 or a negative
 * errno, which is -EBUSY if the work of another session hangs with that file's mutex. */
#pragma once

#include "server/fs/lock.h"

int lock_save(struct state *state, unsigned field, struct lock_handle *handle);
/* For a handle that has no locks yet. Limits are not checked. */
int lock_restore(const struct record *parent, unsigned field, struct lock_handle *handle);
