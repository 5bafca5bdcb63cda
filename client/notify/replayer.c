#include "client/notify/replayer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Like the other functions here, returns a negative errno on failure. */
static int open_below(int directory, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_NOFOLLOW | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS};
    long fd = syscall(SYS_openat2, directory, path, &how, sizeof how);

    return fd < 0 ? -errno : (int)fd;
}

static int result_of(int returned)
{
    return returned == 0 ? 0 : -errno;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Setting mtime alone raises IN_MODIFY, and setting both times raises IN_ATTRIB. */
static int touch(int fd, long access_time)
{
    const struct timespec times[] = {{.tv_nsec = access_time}, {.tv_nsec = UTIME_NOW}};

    return result_of(utimensat(fd, "", times, AT_EMPTY_PATH));
}

/* Without an open, which would raise events of its own. */
static int create(const struct replay_command *command, int directory, const char *name)
{
    if (command->flags & REPLAY_IS_DIRECTORY)
        return result_of(mkdirat(directory, name, 0));
    return result_of(mknodat(directory, name, S_IFREG, 0));
}

struct fd_name {
    char text[sizeof "2147483647"];
};

static struct fd_name name_of(int fd)
{
    struct fd_name name;

    snprintf(name.text, sizeof name.text, "%d", fd);
    return name;
}

static int reopen(const struct replayer *replayer, int fd, int flags)
{
    int again = openat(replayer->own_fds, name_of(fd).text, flags | O_CLOEXEC);

    return again < 0 ? -errno : again;
}

/* The kernel may still have another file under the name, and opening a device could do anything.
 * O_NONBLOCK, or the open would wait for a lease to be given up. */
static int open_for_writing(const struct replayer *replayer, int path_fd)
{
    struct statx status;

    if (statx(path_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0)
        return -errno;
    return S_ISREG(status.stx_mode) ? reopen(replayer, path_fd, O_WRONLY | O_NONBLOCK) : -ESTALE;
}

/* If somebody's lookup has invalidated the dentry, /proc adds " (deleted)" to its name. The kernel
 * may then have kept IN_CLOSE_WRITE from watchers with IN_EXCL_UNLINK. */
static bool has_lost_name(const struct replayer *replayer, int fd, const char *name)
{
    char path[PATH_MAX];
    ssize_t length = readlinkat(replayer->own_fds, name_of(fd).text, path, sizeof path - 1);

    if (length <= 0 || length == sizeof path - 1)
        return false;
    path[length] = '\0';
    const char *slash = strrchr(path, '/');
    return slash && strcmp(slash + 1, name) != 0;
}

/* Returns whether the step is among the command's, and `error` allows it. If so, the steps before
 * it are marked as taken. */
static bool is_next(struct replay_command *command, enum replay_step step, int error)
{
    if (error || !(command->steps & step))
        return false;
    command->steps &= ~((uint32_t)step - 1);
    return true;
}

/* `writer` is the file, open for writing, or -1. It is closed. */
static int change_file(struct replayer *replayer, const char *name, int path_fd, int writer)
{
    struct replay_command *command = &replayer->command;
    int error = 0;

    if (is_next(command, REPLAY_MODIFY, error))
        error = touch(path_fd, UTIME_OMIT);
    if (is_next(command, REPLAY_ATTRIB, error))
        error = touch(path_fd, UTIME_NOW);
    if (!is_next(command, REPLAY_CLOSE_WRITE, error)) {
        close_if_open(writer);
        return error;
    }
    if (writer < 0)
        writer = open_for_writing(replayer, path_fd);
    if (writer < 0)
        return writer;
    close(writer);
    return has_lost_name(replayer, path_fd, name) ? -EIDRM : 0;
}

static int change(struct replayer *replayer, const char *name)
{
    struct replay_command *command = &replayer->command;
    int directory = replayer->directory;
    int writer = -1;

    if (command->steps & REPLAY_CREATE && command->steps & REPLAY_CLOSE_WRITE) {
        writer = open_below(directory, name, O_WRONLY | O_CREAT | O_EXCL);
        if (writer < 0)
            return writer;
    } else if (command->steps & REPLAY_CREATE) {
        int error = create(command, directory, name);
        if (error)
            return error;
    }
    command->steps &= ~(uint32_t)REPLAY_CREATE;
    if (command->steps == 0)
        return 0;
    int path_fd =
        writer < 0 ? open_below(directory, name, O_PATH) : reopen(replayer, writer, O_PATH);
    if (path_fd < 0) {
        close_if_open(writer);
        return path_fd;
    }
    int error = change_file(replayer, name, path_fd, writer);
    close(path_fd);
    return error;
}

static int move(const struct replayer *replayer, char *const strings[])
{
    bool stays = strcmp(strings[REPLAY_DIRECTORY], strings[REPLAY_NEW_DIRECTORY]) == 0;
    int to = stays ? replayer->directory
                   : open_below(replayer->root, strings[REPLAY_NEW_DIRECTORY], O_PATH);

    if (to < 0)
        return to;
    int error = result_of(
        renameat(replayer->directory, strings[REPLAY_NAME], to, strings[REPLAY_NEW_NAME]));
    if (!stays)
        close(to);
    return error;
}

static void refresh_attributes(int fd)
{
    struct statx status;

    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
}

/* Takes `directory`, and returns the name's descriptor. The kernel trusts no cached dentry for a
 * name that is about to be made, not even a negative one. The daemon refuses to make it. */
static int revalidate_name(int directory, const char *name)
{
    if (directory < 0)
        return directory;
    refresh_attributes(directory);
    mknodat(directory, name, S_IFREG, 0);
    int fd = open_below(directory, name, O_PATH);
    close(directory);
    return fd;
}

static int revalidate(int root, char *path, const char *name)
{
    int fd = open_below(root, ".", O_PATH);

    while (path)
        fd = revalidate_name(fd, strsep(&path, "/"));
    fd = revalidate_name(fd, name);
    if (fd < 0)
        return fd;
    refresh_attributes(fd);
    close(fd);
    return 0;
}

static bool split(struct replay_command *command, char *strings[REPLAY_STRINGS])
{
    size_t used = 0;

    for (int i = 0; i < REPLAY_STRINGS; i++) {
        strings[i] = command->text + used;
        used += strnlen(strings[i], sizeof command->text - used) + 1;
        if (used > sizeof command->text)
            return false;
    }
    return !strchr(strings[REPLAY_NAME], '/') && !strchr(strings[REPLAY_NEW_NAME], '/');
}

static int carry_out(struct replayer *replayer)
{
    struct replay_command *command = &replayer->command;
    char *strings[REPLAY_STRINGS];

    if (!split(command, strings))
        return -EPROTO;
    if (!(command->flags & REPLAY_SAME_DIRECTORY))
        replayer_let_go(replayer);
    if (command->action == REPLAY_REVALIDATE) {
        int error = revalidate(replayer->root, strings[REPLAY_DIRECTORY], strings[REPLAY_NAME]);
        if (*strings[REPLAY_NEW_DIRECTORY])
            revalidate(replayer->root, strings[REPLAY_NEW_DIRECTORY], ".");
        return error;
    }
    if (replayer->directory < 0)
        replayer->directory = open_below(replayer->root, strings[REPLAY_DIRECTORY], O_PATH);
    if (replayer->directory < 0)
        return replayer->directory;
    switch (command->action) {
    case REPLAY_CHANGE:
        return change(replayer, strings[REPLAY_NAME]);
    case REPLAY_DELETE:
        return result_of(unlinkat(replayer->directory, strings[REPLAY_NAME],
                                  command->flags & REPLAY_IS_DIRECTORY ? AT_REMOVEDIR : 0));
    case REPLAY_MOVE:
        return move(replayer, strings);
    default:
        return -EPROTO;
    }
}

int replayer_init(struct replayer *replayer, uint64_t token)
{
    *replayer = (struct replayer){.root = -1, .directory = -1, .command.token = token};
    replayer->own_fds = open("/proc/self/fd", O_PATH | O_CLOEXEC);
    return replayer->own_fds < 0 ? -errno : 0;
}

int replayer_step(struct replayer *replayer, bool may_wait)
{
    struct replay_command *command = &replayer->command;

    command->flags = may_wait ? REPLAY_MAY_WAIT : 0;
    if (ioctl(replayer->root, REPLAY_NEXT, command) != 0)
        return -errno;
    if (command->action == REPLAY_IDLE) {
        /* While a directory is held, the kernel would keep back its IN_DELETE_SELF. */
        replayer_let_go(replayer);
        return 0;
    }
    command->error = (uint32_t)-carry_out(replayer);
    return 1;
}

void replayer_let_go(struct replayer *replayer)
{
    close_if_open(replayer->directory);
    replayer->directory = -1;
}
