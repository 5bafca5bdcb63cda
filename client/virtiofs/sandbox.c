#include "client/virtiofs/sandbox.h"

#include "common/base.h"
#include "common/confine.h"

#include <errno.h>
#include <sys/capability.h>

/* Beyond these and the basic ones of confine_calls, a system call fails with ENOSYS. */
/* clang-format off */
static const char *const allowed_calls[] = {
    /* the event base of each attempt to reconnect */
    "epoll_create1", "eventfd2", "pipe2", "timerfd_create", "timerfd_settime", "timerfd_settime64",
    "clock_getres", "clock_getres_time64",
    /* for Tattach, and for libevent's check whether to trust the environment */
    "getuid", "getuid32", "geteuid", "geteuid32", "getgid", "getgid32", "getegid", "getegid32",
    /* to turn to syslog, and to end the helper */
    "dup2", "dup3", "shutdown",
};
/* clang-format on */

static int drop_capabilities(void)
{
    cap_t none = cap_init();

    if (!none)
        return -ENOMEM;
    int error = cap_set_proc(none) == 0 ? 0 : -errno;
    cap_free(none);
    return error;
}

int sandbox_enter_for_device(bool landlock, bool seccomp)
{
    int error = drop_capabilities();

    if (!error)
        error = confine_privileges();
    if (!error && landlock)
        error = confine_files(NULL, 0);
    if (!error && seccomp)
        error = confine_calls(allowed_calls, ARRAY_LENGTH(allowed_calls));
    return error;
}
