/* The host's own locks, on open file descriptions. None of these waits for a lock: a conflict is
 * -EAGAIN. Types are those of enum p9_lock_type. Work only. */
#pragma once

#include "proto/message.h"

#define END_OF_ANY_FILE ((uint64_t)INT64_MAX)

struct span {
    uint64_t first, last;
};

/* As fcntl(2) and 9P give it, with 0 for no end. */
static inline uint64_t span_length(struct span span)
{
    return span.last == END_OF_ANY_FILE ? 0 : span.last - span.first + 1;
}

/* Opens the file of `fd` anew, for one owner's locks, of which the first has this type. Returns the
 * descriptor or a negative errno.
 *
 * A description that is open for writing makes execve(2) fail with ETXTBSY, so the new one is
 * writable only for a write lock, or if `fd` is anyway. */
int host_lock_open(int fd, int proc, bool may_write, uint8_t type);

/* F_OFD_SETLK. */
int host_lock_set(int fd, uint8_t type, struct span span);
/* F_OFD_GETLK. Leaves `answer` as it is if nothing conflicts. */
int host_lock_test(int fd, uint8_t type, struct span span, struct p9_lock *answer);
int host_lock_flock(int fd, uint8_t type);
