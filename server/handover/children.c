#include "server/handover/children.h"

#include "common/base.h"
#include "common/signals.h"
#include "server/state/passing.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* Of the channels, the newest first. Older servers are heard again once there are fewer. */
    MOST_POLLED = 1024,
};

struct child *children_fork(struct children *children, int *channel)
{
    /* Only states can fill the socket, and a child that stops in mid-state must not hang us. */
    const struct timeval patience = {.tv_sec = 5};
    struct child *child = calloc(1, sizeof *child);
    pid_t monitor = getpid();
    int ends[2];

    *channel = -1;
    if (!child || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        free(child);
        return NULL;
    }
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        if (getppid() != monitor)
            _exit(EXIT_FAILURE);
        *channel = ends[1];
    } else {
        close(ends[1]);
    }
    if (pid <= 0) {
        close(ends[0]);
        free(child);
        return NULL;
    }
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    child->pid = pid;
    child->channel = ends[0];
    LIST_INSERT_HEAD(&children->all, child, link);
    return child;
}

static void close_channel(struct child *child)
{
    if (child->channel >= 0)
        close(child->channel);
    child->channel = -1;
}

void children_forget(struct child *child)
{
    close_channel(child);
    LIST_REMOVE(child, link);
    free(child);
}

/* As process 1 of a container, the monitor also gets orphans to reap. */
static void reap(struct children *children)
{
    struct child *child;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        LIST_FOREACH (child, &children->all, link) {
            if (child->pid == pid && !child->has_exited) {
                child->has_exited = true;
                child->status = status;
            }
        }
    }
}

static void note_signals(struct children *children)
{
    struct signalfd_siginfo signal;

    while (read(children->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD)
            reap(children);
        else if (signal.ssi_signo == SIGHUP)
            children->wants_reload = true;
        else if (signal.ssi_signo == SIGUSR2)
            children->wants_upgrade = true;
        else
            children->wants_stop = true;
    }
}

static void note_message(struct child *child)
{
    uint8_t message;

    if (passing_receive_byte(child->channel, &message, NULL) != 0)
        close_channel(child);
    else if (message == CHANNEL_WANTS_SUCCESSOR)
        child->wants_successor = true;
    else if (message == CHANNEL_WANTS_TO_SEND)
        child->wants_to_send = true;
    else
        child->answer = message;
}

static int milliseconds_until(uint64_t deadline)
{
    uint64_t now = clock_now();

    if (deadline == NO_DEADLINE)
        return -1;
    return deadline > now ? (int)((deadline - now) / MILLISECOND) + 1 : 0;
}

bool children_wait(struct children *children, uint64_t deadline, int fd)
{
    struct pollfd polled[2 + MOST_POLLED] = {{.fd = fd, .events = POLLIN},
                                             {.fd = children->signals, .events = POLLIN}};
    struct child *child;
    nfds_t count = 2;

    LIST_FOREACH (child, &children->all, link) {
        if (count < ARRAY_LENGTH(polled))
            polled[count++] = (struct pollfd){.fd = child->channel, .events = POLLIN};
    }
    if (poll(polled, count, milliseconds_until(deadline)) <= 0)
        return false;
    note_signals(children);
    child = LIST_FIRST(&children->all);
    for (nfds_t i = 2; i < count; i++, child = LIST_NEXT(child, link)) {
        if (polled[i].revents)
            note_message(child);
    }
    return polled[0].revents != 0;
}

int children_await(struct children *children, struct child *child, enum channel_message wanted,
                   uint64_t deadline)
{
    while (!child->answer) {
        if (children->wants_stop)
            return -ECANCELED;
        if (child->channel < 0 || child->has_exited)
            return -EPIPE;
        if (clock_now() >= deadline)
            return -ETIMEDOUT;
        children_wait(children, deadline, -1);
    }
    bool is_wanted = child->answer == wanted;
    child->answer = 0;
    return is_wanted ? 0 : -EPROTO;
}

void child_tell(const struct child *child, enum channel_message message, int fd)
{
    if (child->channel >= 0)
        passing_send_byte(child->channel, (uint8_t)message, fd);
}

void child_signal(const struct child *child, int signal_number)
{
    if (!child->has_exited)
        wake_and_signal(child->pid, signal_number);
}
