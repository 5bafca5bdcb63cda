#include "client/notify/mount_root.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

/* Shared with a child, which also shares our descriptors. */
struct errand {
    _Alignas(64) char stack[256 * 1024];
    const char *path;
    int tree;
};

/* In such a namespace the mounts below ours are locked to it, and must be copied too. */
static int run_errand(void *context)
{
    struct errand *errand = context;

    errand->tree =
        open_tree(AT_FDCWD, errand->path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    return 0;
}

/* An ordinary user may copy a mount only in user and mount namespaces of its own. A child enters
 * those for that one call, since staying would pin every mount of the machine. */
static int copy_as_ordinary_user(const char *path)
{
    struct errand *errand =
        mmap(NULL, sizeof *errand, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (errand == MAP_FAILED)
        return -1;
    errand->path = path;
    errand->tree = -1;
    signal(SIGCHLD, SIG_IGN); /* so the kernel reaps it, and we need not wait for its clean-up */
    clone(run_errand, errand->stack + sizeof errand->stack,
          CLONE_VFORK | CLONE_FILES | CLONE_NEWUSER | CLONE_NEWNS | SIGCHLD, errand);
    int tree = errand->tree;
    munmap(errand, sizeof *errand);
    return tree;
}

int mount_root_open(struct mount_root *root, const char *path)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

    if (!root->cannot_copy) {
        root->tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (root->tree < 0 && errno == EPERM)
            root->tree = copy_as_ordinary_user(path);
        root->cannot_copy = root->tree < 0;
    }
    root->fd = root->tree < 0 ? open(path, flags) : openat(root->tree, ".", flags);
    if (root->fd >= 0)
        return 0;
    int error = -errno;
    mount_root_close(root);
    return error;
}

void mount_root_close(struct mount_root *root)
{
    if (root->fd >= 0)
        close(root->fd);
    if (root->tree >= 0)
        close(root->tree);
    root->fd = root->tree = -1;
}

int mount_root_watch_table(void)
{
    return open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
}
