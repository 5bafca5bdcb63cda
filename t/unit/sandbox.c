/* What a process can still do in the server's sandbox, and in the virtio-fs device's. Each attempt
 * is first made without one, where it must succeed. */
#include "server/sandbox.h"

#include "client/virtiofs/sandbox.h"
#include "common/base.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/landlock.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum action {
    READ,
    READ_THROUGH_PROC,
    WRITE,
    CREATE,
    REMOVE,
    MOVE_IN,
    LINK_IN,
    EXECUTE,
    FORK,
    OPEN_SOCKET,
    MAP_CODE,
    SIGNAL_PARENT,
};

enum confinement {
    UNCONFINED,
    SERVER,
    DEVICE_LANDLOCK,
    DEVICE_SECCOMP,
};

struct attempt {
    const char *path;
    enum action action;
    int error;
};

/* "open" is exported, "fixed" is exported read-only, and "outside" is not exported. */
static const struct attempt on_files[] = {
    {"open/f", READ, 0},
    {"open/f", WRITE, 0},
    {"open/new", CREATE, 0},
    {"fixed/f", READ, 0},
    {"fixed/f", WRITE, EACCES},
    {"fixed/f", REMOVE, EACCES},
    {"outside", READ, EACCES},
    {"outside/f", READ, EACCES},
    {"open/../outside/f", READ, EACCES},
    {"outside/f", READ_THROUGH_PROC, EACCES},
    {"/proc/self/mem", WRITE, EACCES},
    {"outside/f", WRITE, EACCES},
    {"outside/new", CREATE, EACCES},
    {"outside/f", REMOVE, EACCES},
    {"outside/f", MOVE_IN, EACCES},
    {"outside/f", LINK_IN, EXDEV},
};

static const struct attempt on_calls[] = {
    {"/bin/true", EXECUTE, ENOSYS}, {"", FORK, ENOSYS},          {"", OPEN_SOCKET, ENOSYS},
    {"", MAP_CODE, ENOSYS},         {"", SIGNAL_PARENT, ENOSYS},
};

/* Returns a negative number on failure. */
static int act(const struct attempt *attempt, pid_t parent)
{
    const char *path = attempt->path;

    switch (attempt->action) {
    case READ:
        return open(path, O_RDONLY);
    case READ_THROUGH_PROC:
        return open(hostfs_path(open(path, O_PATH), "").text, O_RDONLY);
    case WRITE:
        return open(path, O_WRONLY);
    case CREATE:
        return open(path, O_WRONLY | O_CREAT, 0600);
    case REMOVE:
        return unlinkat(AT_FDCWD, path, 0);
    case MOVE_IN:
        return renameat(AT_FDCWD, path, AT_FDCWD, "open/new");
    case LINK_IN:
        return linkat(AT_FDCWD, path, AT_FDCWD, "open/new", 0);
    case EXECUTE:
        return execl(path, path, NULL);
    case FORK:
        return _Fork();
    case OPEN_SOCKET:
        return socket(AF_UNIX, SOCK_STREAM, 0);
    case MAP_CODE:
        return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? -1 : 0;
    case SIGNAL_PARENT:
        return kill(parent, 0) == 0 ? 0 : tgkill(parent, parent, 0);
    }
    return 0;
}

static int act_in(const char *directory, const struct attempt *attempt,
                  enum confinement confinement)
{
    const char *const names[] = {"open", "fixed", "outside"};
    const struct rules rules[] = {{0}, {.read_only = true}};
    struct export exports[ARRAY_LENGTH(rules)];
    struct sandbox sandbox;
    pid_t parent = getppid();

    if (chdir(directory) != 0)
        return UINT8_MAX;
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (mkdir(names[i], 0700) != 0 ||
            mknodat(open(names[i], O_PATH), "f", S_IFREG | 0600, 0) != 0)
            return UINT8_MAX;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(exports); i++) {
        export_init(&exports[i], NULL, names[i], &rules[i]);
        if (export_open(&exports[i], false) != 0)
            return UINT8_MAX;
    }
    int error = 0;
    if (confinement == SERVER)
        error = sandbox_enter(&sandbox, exports, ARRAY_LENGTH(exports));
    else if (confinement != UNCONFINED)
        error =
            sandbox_enter_for_device(confinement == DEVICE_LANDLOCK, confinement == DEVICE_SECCOMP);
    if (error)
        return UINT8_MAX;
    return act(attempt, parent) < 0 ? errno : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int error_of(const struct attempt *attempt, enum confinement confinement)
{
    char directory[] = "/tmp/ninepin-XXXXXX";
    int status;

    ck_assert_ptr_nonnull(mkdtemp(directory));
    pid_t child = fork();
    /* Not _exit, before which ASan makes a system call that the sandbox forbids. */
    if (child == 0)
        syscall(SYS_exit_group, act_in(directory, attempt, confinement));
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    ck_assert(WIFEXITED(status));
    return WEXITSTATUS(status);
}

START_TEST(only_the_exports_are_in_reach)
{
    ck_assert_int_eq(error_of(&on_files[_i], UNCONFINED), 0);
    ck_assert_int_eq(error_of(&on_files[_i], SERVER), on_files[_i].error);
}
END_TEST

START_TEST(only_the_calls_of_serving_are_allowed)
{
    ck_assert_int_eq(error_of(&on_calls[_i], UNCONFINED), 0);
    ck_assert_int_eq(error_of(&on_calls[_i], SERVER), on_calls[_i].error);
    ck_assert_int_eq(error_of(&on_calls[_i], DEVICE_SECCOMP), on_calls[_i].error);
}
END_TEST

START_TEST(landlock_leaves_the_device_no_file)
{
    ck_assert_int_eq(error_of(&on_files[_i], DEVICE_LANDLOCK), EACCES);
}
END_TEST

START_TEST(seccomp_leaves_the_device_no_file)
{
    ck_assert_int_eq(error_of(&on_files[_i], DEVICE_SECCOMP), ENOSYS);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 2) {
        tcase_add_loop_test(tests, only_the_exports_are_in_reach, 0, ARRAY_LENGTH(on_files));
        tcase_add_loop_test(tests, landlock_leaves_the_device_no_file, 0, ARRAY_LENGTH(on_files));
    } else {
        fputs("skipping the tests of Landlock: this kernel has none that is usable\n", stderr);
    }
    tcase_add_loop_test(tests, only_the_calls_of_serving_are_allowed, 0, ARRAY_LENGTH(on_calls));
    tcase_add_loop_test(tests, seccomp_leaves_the_device_no_file, 0, ARRAY_LENGTH(on_files));
}
