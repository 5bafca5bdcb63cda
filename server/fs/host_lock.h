/* The host's OFD locks and flock(2). None of these waits for a lock: a conflict is -EAGAIN. Types
 * are those of enum p9_lock_type, and descriptors are borrowed. Work only. */
#pragma once

#include "proto/lock_range.h"
#include "proto/message.h"

/* Opens the file of `fd` anew, for one owner's locks, of which the first has this type. Returns the
 * descriptor or a negative errno.
 *
 * A description that is open for writing makes execve(2) fail with ETXTBSY, so the new one is
 * writable only for a write lock, or if `fd` is anyway. */
int host_lock_open(int fd, int proc, bool may_write, uint8_t type);

/* F_OFD_SETLK. */
int host_lock_set(int fd, uint8_t type, struct p9_range span);
/* F_OFD_GETLK. Leaves `answer` as it is if nothing conflicts. */
int host_lock_test(int fd, uint8_t type, struct p9_range span, struct p9_lock *answer);
int host_lock_flock(int fd, uint8_t type);
