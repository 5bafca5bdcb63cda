#include "server/sandbox.h"

#include "common/base.h"
#include "common/confine.h"

#include <errno.h>
#include <stdlib.h>

/* Beyond these and the basic ones of confine_calls, a system call fails with ENOSYS, so an
 * operation that needs a new one must add it here. */
/* clang-format off */
static const char *const allowed_calls[] = {
    /* files */
    "openat", "pread64", "preadv2", "pwrite64", "pwritev2", "lseek", "_llseek", "getdents64",
    "fsync", "fdatasync", "syncfs", "fallocate", "copy_file_range", "flock",
    /* names and attributes */
    "mkdirat", "mknodat", "symlinkat", "linkat", "unlinkat", "renameat", "renameat2", "readlinkat",
    "statx", "faccessat2", "chmod", "fchmodat", "fchownat", "truncate", "truncate64", "ftruncate",
    "ftruncate64", "utimensat", "utimensat_time64", "getxattr", "lgetxattr", "setxattr",
    "lsetxattr", "listxattr", "llistxattr", "removexattr", "inotify_init1", "inotify_add_watch",
    "inotify_rm_watch",
    /* telling jobs that compute from those that wait */
    "getrusage",
    /* credentials */
    "setfsuid", "setfsuid32", "setfsgid", "setfsgid32", "setgroups", "setgroups32", "capset",
};
/* clang-format on */

static int confine_to_exports(const struct export *exports, size_t count)
{
    struct confine_directory *directories = calloc(count, sizeof *directories);
    size_t present = 0;

    if (!directories)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        const struct rules *rules = exports[i].rules;
        if (exports[i].root.fd >= 0)
            directories[present++] =
                (struct confine_directory){exports[i].root.fd, rules->read_only};
    }
    int error = confine_files(directories, present);
    free(directories);
    return error;
}

int sandbox_enter(struct sandbox *sandbox, const struct export *exports, size_t count)
{
    int error = confine_privileges();

    sandbox->landlock_version = confine_landlock_version();
    if (!error)
        error = confine_to_exports(exports, count);
    return error ? error : confine_calls(allowed_calls, ARRAY_LENGTH(allowed_calls));
}
