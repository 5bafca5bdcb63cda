#include "client/virtiofs/socket_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Returns 0 if `name` is free, or has been made so. */
static int remove_if_stale(const struct sockaddr_un *name)
{
    struct stat status;

    if (lstat(name->sun_path, &status) != 0)
        return errno == ENOENT ? 0 : -errno;
    if (!S_ISSOCK(status.st_mode))
        return -EEXIST;
    /* A back end serves one connection and then exits, so a probe must not connect. A datagram
     * socket cannot: it gets EPROTOTYPE from a live listener and ECONNREFUSED from a dead one. */
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return -errno;
    int error = connect(probe, (const struct sockaddr *)name, sizeof *name) == 0 ? 0 : -errno;
    close(probe);
    if (error == 0 || error == -EPROTOTYPE)
        return -EADDRINUSE;
    if (error != -ECONNREFUSED)
        return error;
    return unlink(name->sun_path) == 0 ? 0 : -errno;
}

/* bind(2) makes the name before listen(2) lets anyone connect. So this binds a temporary name in
 * `directory`, and links it to `path` when all is set. */
static int publish(struct socket_file *file, int listener, int directory, const char *path,
                   gid_t group)
{
    struct sockaddr_un temporary = {.sun_family = AF_UNIX};

    /* By way of /proc, since the directory's own path may leave no room in sun_path. */
    snprintf(temporary.sun_path, sizeof temporary.sun_path,
             "/proc/self/fd/%d/.ninepin-virtiofsd-%d", directory, getpid());
    int error = remove_if_stale(&temporary);
    if (error)
        return error;
    mode_t mask = umask(group == (gid_t)-1 ? 0177 : 0117);
    error = bind(listener, (struct sockaddr *)&temporary, sizeof temporary) == 0 ? 0 : -errno;
    umask(mask);
    if (error)
        return error;
    int fd = open(temporary.sun_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchownat(fd, "", (uid_t)-1, group, AT_EMPTY_PATH) != 0 ||
        listen(listener, 1) != 0 || link(temporary.sun_path, path) != 0)
        error = -errno;
    unlink(temporary.sun_path);
    if (!error)
        *file = (struct socket_file){path, fd};
    else if (fd >= 0)
        close(fd);
    return error;
}

int socket_file_create(struct socket_file *file, const char *path, gid_t group)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    if (strlen(path) >= sizeof name.sun_path)
        return -ENAMETOOLONG;
    snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
    int error = remove_if_stale(&name);
    if (error)
        return error;
    int directory = open(dirname(name.sun_path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return -errno;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    error = listener < 0 ? -errno : publish(file, listener, directory, path, group);
    close(directory);
    if (error && listener >= 0)
        close(listener);
    return error ? error : listener;
}

const char *socket_file_advice(int error)
{
    switch (error) {
    case -EADDRINUSE:
        return "another program listens there; each VM needs its own daemon and socket";
    case -EEXIST:
        return "it is not a socket, so it is left alone; choose another --socket-path";
    case -ENAMETOOLONG:
        return "a socket's path can have at most 107 bytes";
    case -EPERM:
        return "choose a directory of your own, and a --socket-group that you belong to";
    default:
        return "choose a --socket-path in a directory that exists and that you may write to";
    }
}

void socket_file_remove(struct socket_file *file)
{
    struct stat ours;
    struct stat named;

    if (!file->path)
        return;
    if (fstat(file->fd, &ours) == 0 && lstat(file->path, &named) == 0 &&
        ours.st_dev == named.st_dev && ours.st_ino == named.st_ino)
        unlink(file->path);
    close(file->fd);
    file->path = NULL;
}
