#include "common/confine.h"

#include "common/base.h"

#include <errno.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each version of Landlock adds rights; Debian 12's headers know those of version 2. */
#define RIGHT_TRUNCATE (UINT64_C(1) << 14)
#define RIGHTS_OF_VERSION_2 ((LANDLOCK_ACCESS_FS_REFER << 1) - 1)

#define RIGHTS_TO_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)

int confine_landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    /* Version 1 forbids every rename and link between directories. */
    return version >= 2 ? (int)version : 0;
}

int confine_privileges(void)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ? 0 : -errno;
}

static int grant(int ruleset, const struct confine_directory *directory, uint64_t all)
{
    struct landlock_path_beneath_attr rule = {
        .allowed_access = directory->read_only ? RIGHTS_TO_READ : all & ~LANDLOCK_ACCESS_FS_EXECUTE,
        .parent_fd = directory->fd};

    if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
        return -errno;
    return 0;
}

int confine_files(const struct confine_directory *directories, size_t count)
{
    int version = confine_landlock_version();
    const uint64_t all = RIGHTS_OF_VERSION_2 | (version >= 3 ? RIGHT_TRUNCATE : 0);
    struct landlock_ruleset_attr handled = {.handled_access_fs = all};
    int error = 0;

    if (!version)
        return 0;
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return -errno;
    for (size_t i = 0; !error && i < count; i++)
        error = grant(ruleset, &directories[i], all);
    if (!error)
        error = syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ? 0 : -errno;
    close(ruleset);
    return error;
}

/* clang-format off */
static const char *const basic_calls[] = {
    /* descriptors that are open already */
    "close", "read", "readv", "write", "writev", "fcntl", "fcntl64", "fstat", "fstat64",
    "newfstatat", "fstatat64", "fstatfs", "fstatfs64",
    /* sockets that exist already, and waiting for them */
    "accept4", "recv", "recvfrom", "recvmsg", "send", "sendto", "sendmsg", "getsockname",
    "getpeername", "getsockopt", "setsockopt", "epoll_ctl", "epoll_wait", "epoll_pwait",
    "epoll_pwait2", "poll", "ppoll",
    /* memory, threads, time and signals */
    "brk", "munmap", "mremap", "madvise", "futex", "futex_time64", "set_robust_list", "rseq",
    "sched_yield", "sched_getaffinity", "getpid", "gettid", "getrandom", "clock_gettime",
    "clock_gettime64", "gettimeofday", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn",
    "sigreturn", "restart_syscall", "wait4", "exit", "exit_group",
};
/* clang-format on */

static int allow_if(scmp_filter_ctx filter, const char *name, const struct scmp_arg_cmp *condition)
{
    int number = seccomp_syscall_resolve_name(name);

    return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, number, condition ? 1 : 0, condition);
}

int confine_calls(const char *const calls[], size_t count)
{
    const struct {
        const char *name;
        struct scmp_arg_cmp condition;
    } conditional[] = {
        {"clone", SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)},
        {"mmap", SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {"mmap2", SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {"mprotect", SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {"ioctl", SCMP_A1(SCMP_CMP_EQ, FIONREAD, 0)},                /* of inotify */
        {"tgkill", SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0)}, /* abort */
    };
    /* ENOSYS makes glibc fall back from clone3, whose flags a filter cannot see. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));

    if (!filter)
        return -ENOMEM;
    int error = seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
    for (size_t i = 0; !error && i < ARRAY_LENGTH(basic_calls); i++)
        error = allow_if(filter, basic_calls[i], NULL);
    for (size_t i = 0; !error && i < count; i++)
        error = allow_if(filter, calls[i], NULL);
    for (size_t i = 0; !error && i < ARRAY_LENGTH(conditional); i++)
        error = allow_if(filter, conditional[i].name, &conditional[i].condition);
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    return error;
}
