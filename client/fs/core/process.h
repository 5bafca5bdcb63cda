/* What /proc says of the processes that call on the mount. FUSE names a caller by its thread id, or
 * by 0 if it is outside the daemon's pid namespace.
 *
 * Of a living process only /proc/PID/status is read. Most other files there take a lock that a
 * caller can hold while it waits for us. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum process_fate {
    PROCESS_UNKNOWN, /* it cannot be seen */
    PROCESS_WAITING, /* no signal is pending that would interrupt a call to a local disk */
    PROCESS_CTRL_C,  /* SIGINT is pending, and it has a handler for that */
    PROCESS_DYING,   /* a signal will kill it, or is doing so */
};

enum process_fate process_fate(pid_t thread);

/* The id of the thread's process, or `thread` itself if it cannot be seen. */
pid_t process_of(pid_t thread);
bool process_descends_from(pid_t process, pid_t ancestor);
