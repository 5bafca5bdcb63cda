#include "common/dial.h"

#include "common/base.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int dial_endpoint(const struct endpoint *endpoint, uint64_t timeout)
{
    struct timeval limit = clock_timeval(timeout);
    const struct timeval no_limit = {0};
    int fd = socket(endpoint->storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    /* On Linux, SO_SNDTIMEO also bounds connect(2). */
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(fd, (const struct sockaddr *)&endpoint->storage, endpoint->length) != 0) {
        int error = errno == EINPROGRESS || errno == EAGAIN ? -ETIMEDOUT : -errno;
        close(fd);
        return error;
    }
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &no_limit, sizeof no_limit);
    return fd;
}

/* This runs after fork(2) in a process that may have threads: only async-signal-safe calls. */
static _Noreturn void execute(const struct dial_command *command, int fd)
{
    sigset_t none;

    if (command->has_own_session)
        setsid();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (command->error_fd != STDERR_FILENO && dup2(command->error_fd, STDERR_FILENO) < 0)
        _exit(127);
    if (dup2(fd, STDIN_FILENO) < 0)
        _exit(127);
    if (dup2(fd, STDOUT_FILENO) < 0)
        _exit(127);
    execl("/bin/sh", "sh", "-c", command->line, (char *)NULL);
    _exit(127);
}

/* Runs the command in a grandchild, which init adopts, so that the caller need not reap it. The
 * child between them tells its pid through a pipe. Returns that pid, or -1. */
static pid_t run_detached(const struct dial_command *command, int fd)
{
    int ends[2];
    pid_t grandchild = -1;

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return -1;
    pid_t child = fork();
    if (child == 0) {
        grandchild = fork();
        if (grandchild == 0)
            execute(command, fd);
        _exit(write(ends[1], &grandchild, sizeof grandchild) < 0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (read(ends[0], &grandchild, sizeof grandchild) != sizeof grandchild)
        grandchild = -1;
    close(ends[0]);
    close(ends[1]);
    return grandchild;
}

int dial_command(struct dial_command *command)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -errno;
    socket_tune(ends[0]);
    socket_tune(ends[1]);
    command->pid = run_detached(command, ends[1]);
    close(ends[1]);
    if (command->pid < 0) {
        close(ends[0]);
        return -EAGAIN;
    }
    return ends[0];
}

int dial(const struct address *address, uint64_t timeout, const char **problem)
{
    int fd = -EHOSTUNREACH;

    if (address->kind == ADDRESS_FD) {
        fd = fcntl(address->fd, F_SETFD, FD_CLOEXEC) == 0 ? address->fd : -errno;
    } else if (address->kind == ADDRESS_EXEC) {
        fd = dial_command(
            &(struct dial_command){.line = address->target, .error_fd = STDERR_FILENO});
    } else {
        struct endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
        int count = address_resolve(address, endpoints, problem);
        if (count < 0)
            return count;
        for (int i = 0; i < count && fd < 0; i++)
            fd = dial_endpoint(&endpoints[i], timeout);
    }
    if (fd < 0)
        *problem = strerrordesc_np(-fd);
    else
        socket_tune(fd);
    return fd;
}

const char *dial_advice(const struct address *address, int error)
{
    if (address->kind == ADDRESS_FD)
        return "start the program with a socket open under that number";
    if (address->kind == ADDRESS_EXEC)
        return "check the limits on processes and open files";
    if (address->kind == ADDRESS_UNIX && error == -EACCES)
        return "this user needs write access to the socket, and a way through its directories";
    if (address->kind == ADDRESS_TCP && (error == -EHOSTUNREACH || error == -ENETUNREACH))
        return "check the host's name and the network";
    return "is the server listening there?";
}
