/* For LD_PRELOAD: makes a ninepind that is started as a successor fail at a chosen stage.
 *
 * The file that $CRASH names holds a count and a signal. The successor raises the signal just
 * before it sends or receives on a socket for that time, until it has said that it serves. */
#include "server/handover/channel.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local long calls_left; /* so 0 on every thread but the first */
static int signal_number;

__attribute__((constructor)) static void read_plan(void)
{
    const char *path = getenv("CRASH");
    FILE *file = path && getenv(CHANNEL_VARIABLE) ? fopen(path, "re") : NULL;
    char line[64];
    char *rest;

    if (!file)
        return;
    if (fgets(line, sizeof line, file)) {
        calls_left = strtol(line, &rest, 10);
        signal_number = (int)strtol(rest, NULL, 10);
    }
    fclose(file);
}

static void count(void)
{
    /* Its helper is a fork, with a copy of the count. */
    static _Thread_local pid_t successor;

    if (!successor)
        successor = getpid();
    if (calls_left > 0 && getpid() == successor && --calls_left == 0)
        raise(signal_number);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    count();
    if (calls_left > 0 && *(const char *)message->msg_iov->iov_base == CHANNEL_SERVING)
        calls_left = 0;
    return syscall(SYS_sendmsg, fd, message, flags);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    count();
    return syscall(SYS_recvmsg, fd, message, flags);
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    count();
    return syscall(SYS_sendto, fd, buf, n, flags, NULL, 0);
}
