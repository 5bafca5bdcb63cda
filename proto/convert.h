/* Translation between the wire's values and this host's. Pure functions, for any thread. */
#pragma once

#include "proto/message.h"

#include <time.h>

/* Only flags that mean something on another machine are translated, in either direction. O_DIRECT
 * is dropped, since data in a message has no alignment. */
int p9_open_flags_to_host(uint32_t flags);
uint32_t p9_open_flags_from_host(int flags);

/* Rlerror's code as a negative errno. One that no kernel would hand to a program becomes -EIO. */
int p9_error_to_host(uint32_t ecode);

/* Nanoseconds that are out of range become 0. */
struct timespec p9_time_to_host(struct p9_time time);
struct p9_time p9_time_from_host(struct timespec time);

static inline bool p9_time_equals(struct p9_time one, struct p9_time other)
{
    return one.seconds == other.seconds && one.nanoseconds == other.nanoseconds;
}

/* F_RDLCK, F_WRLCK or F_UNLCK; -EINVAL for anything else. */
int p9_lock_type_to_host(uint8_t type);
uint8_t p9_lock_type_from_host(int type);

/* Whether a name can be one entry of a directory: 0, -ENAMETOOLONG, or -EINVAL if it is empty, "."
 * or "..", or holds '/' or NUL. */
int p9_name_check(struct p9_string name);

/* Whether a file system of this statfs(2) type is known to be local: every change to it passes
 * through its host's kernel, and close(2) has no write errors to report. */
bool p9_filesystem_is_local(uint32_t type);
