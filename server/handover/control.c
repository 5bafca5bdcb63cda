#include "server/handover/control.h"

#include "common/log.h"
#include "server/state/passing.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    REQUEST_TIMEOUT_MILLISECONDS = 1000,
    ANSWER_DONE = 'y',
    ANSWER_FAILED = 'n',
};

/* Containers that share the host's network have pids of their own, so the name has both. */
static socklen_t name_socket(struct sockaddr_un *name, pid_t pid)
{
    struct stat namespace = {0};

    stat("/proc/self/ns/pid", &namespace);
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "ninepind/%ju/%d",
                          (uintmax_t) namespace.st_ino, pid);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static struct ucred peer_of(int connection)
{
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

static bool may_ask(uid_t asker, uid_t server)
{
    return asker == 0 || asker == server;
}

static int converse(int connection, pid_t pid, enum control_request request)
{
    struct sockaddr_un name;
    socklen_t length = name_socket(&name, pid);
    uint8_t answer;

    if (connect(connection, (struct sockaddr *)&name, length) != 0 ||
        peer_of(connection).pid != pid) {
        log_line("process %d is not a ninepind that can hand over; give the pid that was started, "
                 "or restart that server",
                 pid);
        return EXIT_NO_MONITOR;
    }
    if (!may_ask(geteuid(), peer_of(connection).uid)) {
        log_line("process %d belongs to another user; run this as that user, or as root", pid);
        return EXIT_FAILURE;
    }
    int error = passing_send_byte(connection, (uint8_t)request, -1);
    if (!error)
        error = passing_receive_byte(connection, &answer, NULL);
    if (error)
        log_line("process %d has not answered: %s", pid, passing_explain(error));
    else if (answer != ANSWER_DONE)
        log_line("process %d has not %s, and goes on as it was; its log says why", pid,
                 request == CONTROL_RELOAD ? "reloaded" : "handed over");
    return !error && answer == ANSWER_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
}

int control_ask(pid_t pid, enum control_request request)
{
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (connection < 0) {
        log_line("cannot make a socket: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    int status = converse(connection, pid, request);
    close(connection);
    return status;
}

int control_listen(void)
{
    struct sockaddr_un name;
    socklen_t length = name_socket(&name, getpid());
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (listener >= 0 && bind(listener, (struct sockaddr *)&name, length) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        return listener;
    log_line("warning: --reload and --upgrade will not work, only SIGHUP and SIGUSR2: %s",
             strerror(errno));
    if (listener >= 0)
        close(listener);
    return -1;
}

int control_accept(int listener, enum control_request *request)
{
    struct pollfd connection = {.fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC),
                                .events = POLLIN};
    uint8_t byte = 0;

    if (connection.fd < 0)
        return -1;
    if (may_ask(peer_of(connection.fd).uid, geteuid()) &&
        poll(&connection, 1, REQUEST_TIMEOUT_MILLISECONDS) == 1)
        passing_receive_byte(connection.fd, &byte, NULL);
    if (byte != CONTROL_RELOAD && byte != CONTROL_UPGRADE) {
        close(connection.fd);
        return -1;
    }
    *request = (enum control_request)byte;
    return connection.fd;
}

void control_answer(int connection, bool succeeded)
{
    passing_send_byte(connection, succeeded ? ANSWER_DONE : ANSWER_FAILED, -1);
    close(connection);
}
