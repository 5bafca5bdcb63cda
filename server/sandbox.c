#include "server/sandbox.h"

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

static int grant(int ruleset, const struct export *export, uint64_t rights)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = rights,
                                              .parent_fd = export->root.fd};

    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) ? -errno
                                                                                         : 0;
}

static int confine_files(int version, const struct export *exports, size_t count, bool fixed_rules)
{
    const uint64_t reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    const uint64_t all = RIGHTS_OF_VERSION_2 | (version >= 3 ? RIGHT_TRUNCATE : 0);
    struct landlock_ruleset_attr handled = {.handled_access_fs = all};
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    int error = 0;

    if (ruleset < 0)
        return -errno;
    for (const struct export *export = exports; !error && export < exports + count; export ++) {
        const struct rules *rules = export->rules;
        error =
            grant(ruleset, export,
                  fixed_rules && rules->read_only ? reading : all & ~LANDLOCK_ACCESS_FS_EXECUTE);
    }
    if (!error)
        error = syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ? 0 : -errno;
    close(ruleset);
    return error;
}

/* Any other system call fails with ENOSYS, so an operation that needs a new one must add it here.
 * Names that this architecture lacks are ignored. */
/* clang-format off */
static const char *const allowed_calls[] = {
    /* files */
    "openat", "close", "read", "readv", "pread64", "preadv2", "write", "writev", "pwrite64",
    "pwritev2", "lseek", "_llseek", "getdents64", "fsync", "fdatasync", "syncfs", "fallocate",
    "copy_file_range", "flock", "fcntl", "fcntl64",
    /* names and attributes */
    "mkdirat", "mknodat", "symlinkat", "linkat", "unlinkat", "renameat", "renameat2", "readlinkat",
    "statx", "fstat", "fstat64", "newfstatat", "fstatat64", "fstatfs", "fstatfs64", "faccessat2",
    "chmod", "fchmodat", "fchownat", "truncate", "truncate64", "ftruncate", "ftruncate64",
    "utimensat", "utimensat_time64", "getxattr", "lgetxattr", "setxattr", "lsetxattr", "listxattr",
    "llistxattr", "removexattr", "inotify_init1", "inotify_add_watch", "inotify_rm_watch",
    /* sockets that exist already, and waiting for them */
    "accept4", "recv", "recvfrom", "recvmsg", "send", "sendto", "sendmsg", "getsockname",
    "getpeername", "getsockopt", "setsockopt", "epoll_ctl", "epoll_wait", "epoll_pwait",
    "epoll_pwait2", "poll", "ppoll",
    /* credentials */
    "setfsuid", "setfsuid32", "setfsgid", "setfsgid32", "setgroups", "setgroups32", "capset",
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

static int confine_calls(void)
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
    for (size_t i = 0; !error && i < ARRAY_LENGTH(allowed_calls); i++)
        error = allow_if(filter, allowed_calls[i], NULL);
    for (size_t i = 0; !error && i < ARRAY_LENGTH(conditional); i++)
        error = allow_if(filter, conditional[i].name, &conditional[i].condition);
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    return error;
}

int sandbox_enter(struct sandbox *sandbox, const struct export *exports, size_t count,
                  bool fixed_rules)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    /* Version 1 forbids every rename and link between directories. */
    sandbox->landlock_version = version >= 2 ? (int)version : 0;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return -errno;
    int error = version >= 2 ? confine_files((int)version, exports, count, fixed_rules) : 0;
    return error ? error : confine_calls();
}
