#include "server/handover/monitor.h"

#include "server/handover/children.h"
#include "server/handover/control.h"
#include "server/handover/inheritance.h"
#include "server/state/passing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Clients are served meanwhile. */
#define START_TIMEOUT (30 * SECOND)
/* Clients wait meanwhile. Less than the silence after which ninepin-mount gives a server up. */
#define TRANSFER_TIMEOUT (10 * SECOND)
#define SERVE_TIMEOUT (2 * SECOND)
/* For a process that is ending, or has been asked for something small. */
#define SHORT_WAIT SECOND
/* Between hand-overs that a server asks for. */
#define PAUSE_AFTER_SUCCESS (500 * MILLISECOND)
#define PAUSE_AFTER_FAILURE (10 * SECOND)

struct monitor {
    char **argv;
    const char *path; /* of the program, as it was given to execve(2) */
    const char *config_path;
    struct children children;
    struct child *current;    /* has the listeners; any others finish with what stayed behind */
    struct state inheritance; /* the current server's */
    int control;
    uint64_t next_asked_for; /* the time before which servers' requests wait */
};

int monitor_open_signals(void)
{
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGCHLD};
    sigset_t signals;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it was ignored, children would leave no status */
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(handled); i++)
        sigaddset(&signals, handled[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static _Noreturn void become_successor(struct monitor *monitor, enum successor_reason reason,
                                       int channel)
{
    char number[16];

    snprintf(number, sizeof number, "%d", channel);
    setenv(CHANNEL_VARIABLE, number, 1);
    snprintf(number, sizeof number, "%d", monitor->current->pid);
    setenv(PREDECESSOR_VARIABLE, number, 1);
    fcntl(channel, F_SETFD, 0);
    if (reason == SUCCESSOR_FOR_UPGRADE)
        execv(monitor->path, monitor->argv);
    else
        fexecve(inheritance_program(&monitor->inheritance), monitor->argv, environ);
    log_line("cannot run %s: %s", monitor->path, strerror(errno));
    _exit(EXIT_FAILURE);
}

static int await_ready(struct monitor *monitor, struct child *child, struct state *deposit,
                       uint64_t deadline)
{
    int error = children_await(&monitor->children, child, CHANNEL_DEPOSIT, deadline);

    if (!error)
        error = passing_receive_state(child->channel, deposit);
    return error ? error : children_await(&monitor->children, child, CHANNEL_READY, deadline);
}

static int prepare(struct monitor *monitor, struct child *successor, enum successor_reason reason,
                   struct state *deposit)
{
    uint64_t deadline = clock_now() + START_TIMEOUT;
    int error = children_await(&monitor->children, successor, CHANNEL_HELLO, deadline);

    if (!error)
        error = passing_send_byte(successor->channel, (uint8_t)reason, -1);
    if (!error)
        error = passing_send_state(successor->channel, &monitor->inheritance);
    return error ? error : await_ready(monitor, successor, deposit, deadline);
}

/* After the commit the receiver may be serving at any moment, so only its end can undo that. */
static int await_serving(struct monitor *monitor, struct child *receiver)
{
    struct children *children = &monitor->children;

    if (receiver == monitor->current)
        return children_await(children, receiver, CHANNEL_SERVING, NO_DEADLINE);
    int error = children_await(children, receiver, CHANNEL_SERVING, clock_now() + SERVE_TIMEOUT);
    if (error != -ETIMEDOUT)
        return error;
    kill(receiver->pid, SIGKILL);
    bool has_served =
        children_await(children, receiver, CHANNEL_SERVING, clock_now() + SHORT_WAIT) == 0;
    return has_served ? 0 : -ETIMEDOUT;
}

/* Has sessions moved from one server to another. On failure the sender still has them all. */
static int transfer(struct monitor *monitor, struct child *sender, struct child *receiver)
{
    struct children *children = &monitor->children;
    int link[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0)
        return -errno;
    child_tell(sender, CHANNEL_SEND, link[0]);
    child_tell(receiver, CHANNEL_RECEIVE, link[1]);
    /* Our copy of the receiver's end is to wake both, if one of them hangs. */
    close(link[0]);
    int error =
        children_await(children, receiver, CHANNEL_RESTORED, clock_now() + TRANSFER_TIMEOUT);
    shutdown(link[1], SHUT_RDWR);
    close(link[1]);
    child_tell(receiver, error ? CHANNEL_ABORT : CHANNEL_COMMIT, -1);
    if (!error)
        error = await_serving(monitor, receiver);
    if (error != -ECANCELED)
        child_tell(sender, error ? CHANNEL_ABORT : CHANNEL_COMMIT, -1);
    /* A late answer must not be taken for that of the next transfer. */
    if (error == -ETIMEDOUT && receiver == monitor->current)
        children_await(children, receiver, CHANNEL_REFUSED, NO_DEADLINE);
    return error;
}

static void await_exit(struct monitor *monitor, const struct child *child, uint64_t deadline)
{
    while (!child->has_exited && !monitor->children.wants_stop && clock_now() < deadline)
        children_wait(&monitor->children, deadline, -1);
}

static void log_failure(struct monitor *monitor, enum successor_reason reason,
                        const struct child *successor, int error)
{
    char cause[128];

    if (successor && (error == -EPIPE || error == -EPROTO))
        await_exit(monitor, successor, clock_now() + SHORT_WAIT);
    if (error == -ETIMEDOUT)
        snprintf(cause, sizeof cause, "took too long");
    else if (successor && successor->has_exited && WIFSIGNALED(successor->status))
        snprintf(cause, sizeof cause, "has died: %s", strsignal(WTERMSIG(successor->status)));
    else if (successor && successor->has_exited)
        snprintf(cause, sizeof cause, "has exited with status %d", WEXITSTATUS(successor->status));
    else
        snprintf(cause, sizeof cause, "has failed: %s", passing_explain(error));
    if (reason == SUCCESSOR_FOR_RELOAD)
        log_line("not reloaded: the old rules stay, since the successor %s", cause);
    else
        log_line("not handed over: the old server goes on, since the successor %s", cause);
}

/* A session that has stayed behind must not keep what the new configuration has taken away. */
static void reload_predecessors(struct monitor *monitor)
{
    uint64_t deadline = clock_now() + SHORT_WAIT;
    struct child *child;

    LIST_FOREACH (child, &monitor->children.all, link) {
        if (!child->was_replaced)
            continue;
        child->answer = 0;
        child_tell(child, CHANNEL_RELOAD, -1);
    }
    LIST_FOREACH (child, &monitor->children.all, link) {
        if (child->was_replaced)
            children_await(&monitor->children, child, CHANNEL_RELOADED, deadline);
    }
}

static void install(struct monitor *monitor, enum successor_reason reason, struct child *successor,
                    struct state *deposit)
{
    inheritance_remove_sockets(&monitor->inheritance, deposit);
    state_destroy(&monitor->inheritance);
    monitor->inheritance = *deposit;
    monitor->current->was_replaced = true;
    monitor->current = successor;
    if (reason != SUCCESSOR_FOR_EXPORT && monitor->config_path)
        reload_predecessors(monitor);
    if (reason == SUCCESSOR_FOR_RELOAD)
        log_line("reloaded %s", monitor->config_path);
    else
        log_line("handed over to process %d", successor->pid);
}

static bool hand_over(struct monitor *monitor, enum successor_reason reason)
{
    struct state deposit = {0};
    int channel;

    if (reason == SUCCESSOR_FOR_RELOAD && !monitor->config_path) {
        log_line("there is nothing to reload without --config");
        return false;
    }
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() / MICROSECOND);
    struct child *successor = children_fork(&monitor->children, &channel);
    if (channel >= 0)
        become_successor(monitor, reason, channel);
    int error = successor ? prepare(monitor, successor, reason, &deposit) : -errno;
    if (successor && !error)
        error = transfer(monitor, monitor->current, successor);
    if (successor && !error) {
        install(monitor, reason, successor, &deposit);
    } else {
        if (error != -ECANCELED)
            log_failure(monitor, reason, successor, error);
        if (successor)
            child_signal(successor, SIGKILL);
        inheritance_remove_sockets(&deposit, &monitor->inheritance);
        state_destroy(&deposit);
    }
    if (error != -ECANCELED)
        sd_notify(0, "READY=1");
    return !error;
}

/* Does one thing that a server has asked for. Returns false if there is none. */
static bool serve_a_child(struct monitor *monitor)
{
    struct child *child;

    if (monitor->current->wants_successor) {
        monitor->current->wants_successor = false;
        bool succeeded = hand_over(monitor, SUCCESSOR_FOR_EXPORT);
        monitor->next_asked_for =
            clock_now() + (succeeded ? PAUSE_AFTER_SUCCESS : PAUSE_AFTER_FAILURE);
        return true;
    }
    LIST_FOREACH (child, &monitor->children.all, link) {
        if (!child->wants_to_send || !child->was_replaced || child->has_exited)
            continue;
        child->wants_to_send = false;
        if (transfer(monitor, child, monitor->current) != 0)
            monitor->next_asked_for = clock_now() + PAUSE_AFTER_FAILURE;
        return true;
    }
    return false;
}

static void forget_exited(struct monitor *monitor)
{
    for (struct child *child = LIST_FIRST(&monitor->children.all), *next; child; child = next) {
        next = LIST_NEXT(child, link);
        if (!child->has_exited || child == monitor->current)
            continue;
        if (child->was_replaced && child->status != 0)
            log_line("the replaced process %d has ended badly, with any clients that it had left",
                     child->pid);
        children_forget(child);
    }
}

static void wait_or_take_request(struct monitor *monitor)
{
    uint64_t deadline =
        clock_now() < monitor->next_asked_for ? monitor->next_asked_for : NO_DEADLINE;
    enum control_request request;

    if (deadline == NO_DEADLINE && serve_a_child(monitor))
        return;
    if (!children_wait(&monitor->children, deadline, monitor->control))
        return;
    int asker = control_accept(monitor->control, &request);
    if (asker >= 0)
        control_answer(asker,
                       hand_over(monitor, request == CONTROL_RELOAD ? SUCCESSOR_FOR_RELOAD
                                                                    : SUCCESSOR_FOR_UPGRADE));
}

static void supervise(struct monitor *monitor)
{
    struct children *children = &monitor->children;

    while (!children->wants_stop && !monitor->current->has_exited) {
        bool upgrades = children->wants_upgrade;
        forget_exited(monitor);
        /* One after the other, so that an upgrade which fails does not take a reload with it. */
        if (upgrades || children->wants_reload) {
            *(upgrades ? &children->wants_upgrade : &children->wants_reload) = false;
            hand_over(monitor, upgrades ? SUCCESSOR_FOR_UPGRADE : SUCCESSOR_FOR_RELOAD);
        } else {
            wait_or_take_request(monitor);
        }
    }
}

static void close_own(const struct monitor *monitor)
{
    close(monitor->children.signals);
    if (monitor->control >= 0)
        close(monitor->control);
}

/* Ends every server, and returns the last one's status as waitpid(2) gave it. */
static int stop(struct monitor *monitor)
{
    struct children *children = &monitor->children;
    struct child *child;

    inheritance_remove_sockets(&monitor->inheritance, &(struct state){0});
    state_destroy(&monitor->inheritance);
    LIST_FOREACH (child, &children->all, link) {
        child_signal(child, SIGTERM);
        /* This ends a server's wait for the outcome of a transfer. */
        if (child->channel >= 0)
            shutdown(child->channel, SHUT_WR);
    }
    while (!monitor->current->has_exited)
        children_wait(children, NO_DEADLINE, -1);
    /* The others may well hang in a dead file system. They die with the monitor. */
    children->wants_stop = false;
    uint64_t deadline = clock_now() + SHORT_WAIT;
    int status = monitor->current->status;
    while (!LIST_EMPTY(&children->all)) {
        await_exit(monitor, LIST_FIRST(&children->all), deadline);
        children_forget(LIST_FIRST(&children->all));
    }
    close_own(monitor);
    return status;
}

static int exit_likewise(int status)
{
    sigset_t fatal;

    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    log_line("the server has died: %s", strsignal(WTERMSIG(status)));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* ours would replace the one that matters */
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return EXIT_FAILURE;
}

/* A client must see the end of its connection when the server closes it. Listening sockets come
 * back with the deposit. */
static void close_inherited(const struct settings *settings, int passed_sockets)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int i = 0; i < passed_sockets; i++)
        close(SD_LISTEN_FDS_START + i);
    for (size_t i = 0; i < settings->listener_count; i++) {
        const struct address *address = &settings->listeners[i];
        if (address->kind == ADDRESS_STDIO) {
            dup2(nothing, STDIN_FILENO);
            dup2(nothing, STDOUT_FILENO);
        } else if (address->kind == ADDRESS_FD) {
            dup2(nothing, address->fd);
        }
    }
    close(nothing);
}

int monitor_run(char *argv[], const struct settings *settings, int passed_sockets, int *status)
{
    struct monitor monitor = {.argv = argv,
                              // NOLINTNEXTLINE(performance-no-int-to-ptr): so getauxval(3) has it
                              .path = (const char *)getauxval(AT_EXECFN),
                              .config_path = settings->config_path,
                              .children.signals = monitor_open_signals(),
                              .control = control_listen()};
    int channel = -1;

    if (monitor.children.signals >= 0)
        monitor.current = children_fork(&monitor.children, &channel);
    if (channel >= 0) {
        close_own(&monitor);
        return channel;
    }
    if (!monitor.current) {
        log_line("cannot start: %s", strerror(errno));
        *status = EXIT_FAILURE;
        return -1;
    }
    close_inherited(settings, passed_sockets);
    hostfs_raise_descriptor_limit(); /* during a hand-over it holds two for each export */
    int error = await_ready(&monitor, monitor.current, &monitor.inheritance, NO_DEADLINE);
    if (!error) {
        sd_notify(0, "READY=1");
        log_line("ready");
        supervise(&monitor);
    } else if (error == -EPIPE) {
        await_exit(&monitor, monitor.current, NO_DEADLINE); /* with a status that says why */
    } else if (error != -ECANCELED) {
        log_line("cannot start: %s", passing_explain(error));
        stop(&monitor);
        *status = EXIT_FAILURE;
        return -1;
    }
    *status = exit_likewise(stop(&monitor));
    return -1;
}
