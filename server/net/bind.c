#include "server/net/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

/* A socket file is stale if nobody accepts on it. */
static bool is_stale(const struct endpoint *endpoint, const char *path)
{
    struct lookup_result found;

    if (hostfs_identify(AT_FDCWD, path, &found) != 0)
        return false;
    if (!S_ISSOCK(found.type))
        return false;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    int result = connect(probe, (const struct sockaddr *)&endpoint->storage, endpoint->length);
    bool refused = result != 0 && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

int bind_listen(const struct endpoint *endpoint, const char *path, bool shares_port)
{
    const struct sockaddr *name = (const struct sockaddr *)&endpoint->storage;
    const int on = 1;
    int fd = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (shares_port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    if (name->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    int error = bind(fd, name, endpoint->length) == 0 ? 0 : -errno;
    if (error == -EADDRINUSE && path && is_stale(endpoint, path)) {
        if (unlink(path) == 0)
            error = bind(fd, name, endpoint->length) == 0 ? 0 : -errno;
    }
    if (!error)
        error = listen(fd, SOMAXCONN) == 0 ? 0 : -errno;
    if (error)
        close(fd);
    return error ? error : fd;
}

void bind_remove_socket(const char *path, const struct file_id *id)
{
    struct lookup_result now;

    if (hostfs_identify(AT_FDCWD, path, &now) == 0 && hostfs_same_file(&now.id, id))
        unlink(path);
}
