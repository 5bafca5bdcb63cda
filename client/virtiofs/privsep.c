#include "client/virtiofs/privsep.h"

#include "client/rpc/ssh_log.h"
#include "client/virtiofs/private_server.h"
#include "client/virtiofs/socket_file.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum request {
    REQUEST_DIAL = 1,
    REQUEST_LISTEN,
};

#define REDIAL_TIMEOUT (60 * SECOND) /* for ssh */

enum {
    STOP_TIMEOUT_MILLISECONDS = 10000,
    LOG_RECORD_SIZE = 8192,
};

/* A descriptor comes with it, by SCM_RIGHTS, if the request made one. */
struct answer {
    int error;
    char problem[SESSION_PROBLEM_SIZE];
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* The helper's side. */

struct helper {
    const struct options *options;
    int channel;
    int log_input; /* -1 without --syslog */
    int child_signals;
    struct private_server server; /* with --shared-dir */
    struct socket_file socket;
    bool was_asked_to_listen;
    bool has_dialled; /* belongs to the thread that is dialling */
    atomic_bool is_dialling;
};

/* Takes `fd`, which is -1 if there is none. */
static void send_answer(int channel, struct answer *answer, int fd)
{
    struct iovec part = {answer, sizeof *answer};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union descriptor_space space = {.bytes = {0}};

    if (fd >= 0) {
        space.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&space.header), &fd, sizeof fd);
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    /* There is room, unless the device asks without reading. That must not block the helper. */
    sendmsg(channel, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (fd >= 0)
        close(fd);
}

/* `result` is a descriptor, which this takes, or a negative errno. */
static void send_result(const struct helper *helper, struct answer *answer, int result)
{
    answer->error = MIN(result, 0);
    send_answer(helper->channel, answer, MAX(result, -1));
}

static void *dial_and_answer(void *context)
{
    struct helper *helper = context;
    struct answer answer = {0};
    struct session_options session = helper->options->device.session;
    struct ssh_login login;

    session.redial_timeout = helper->has_dialled ? REDIAL_TIMEOUT : 0;
    int fd = session_dial(&session, &login, answer.problem);
    helper->has_dialled = true;
    helper->is_dialling = false;
    send_result(helper, &answer, fd);
    if (login.log_fd >= 0)
        ssh_log_until_end(login.log_fd);
    return NULL;
}

/* On a thread, since dialling can block for long and the helper must notice the device's end. */
static int start_dialling(struct helper *helper)
{
    pthread_t thread;

    if (atomic_exchange(&helper->is_dialling, true))
        return -EALREADY;
    int error = pthread_create(&thread, NULL, dial_and_answer, helper);
    if (error)
        helper->is_dialling = false;
    else
        pthread_detach(thread);
    return -error;
}

/* Returns false once the device has gone, or has asked for something that it may not. */
static bool serve_request(struct helper *helper)
{
    const struct options *options = helper->options;
    struct answer answer = {0};
    uint8_t request;

    if (recv(helper->channel, &request, sizeof request, 0) != sizeof request)
        return false;
    if (request == REQUEST_DIAL && options->shared_dir) {
        send_result(helper, &answer, private_server_start(&helper->server, answer.problem));
    } else if (request == REQUEST_DIAL) {
        int error = start_dialling(helper);
        if (error) {
            snprintf(answer.problem, sizeof answer.problem, "cannot start a thread: %s",
                     strerror(-error));
            send_result(helper, &answer, error);
        }
    } else if (request == REQUEST_LISTEN && options->socket_path && !helper->was_asked_to_listen) {
        helper->was_asked_to_listen = true;
        int listener =
            socket_file_create(&helper->socket, options->socket_path, options->socket_group);
        send_result(helper, &answer, listener);
    } else {
        return false;
    }
    return true;
}

/* Passes one line, as log_line of the device or of ninepind wrote it, to this process's own log.
 * Returns false if none is waiting. */
static bool relay_log_line(const struct helper *helper)
{
    char line[LOG_RECORD_SIZE];
    size_t name_length = strlen(program_invocation_short_name);
    ssize_t length = recv(helper->log_input, line, sizeof line - 1, MSG_DONTWAIT);

    if (length <= 0)
        return false;
    line[line[length - 1] == '\n' ? length - 1 : length] = '\0';
    /* syslog adds this program's name itself. */
    bool is_ours = strncmp(line, program_invocation_short_name, name_length) == 0 &&
                   strncmp(line + name_length, ": ", 2) == 0;
    log_line("%s", is_ours ? line + name_length + 2 : line);
    return true;
}

static void serve(struct helper *helper)
{
    struct pollfd watched[] = {{.fd = helper->log_input, .events = POLLIN},
                               {.fd = helper->child_signals, .events = POLLIN},
                               {.fd = helper->channel, .events = POLLIN}};
    struct signalfd_siginfo signal;

    while (poll(watched, ARRAY_LENGTH(watched), -1) >= 0 || errno == EINTR) {
        if (watched[0].revents)
            relay_log_line(helper);
        if (watched[1].revents && read(helper->child_signals, &signal, sizeof signal) > 0)
            private_server_reap(&helper->server);
        if (watched[2].revents && !serve_request(helper))
            return;
    }
}

/* Signals that reach the whole process group are for the device, which then ends the helper.
 * ninepind inherits this mask; without SIGTTOU in it, its log could stop it, as it is in the
 * background. */
static void block_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTTOU, SIGCHLD};
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        sigaddset(&signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

/* Tells the device that the helper is ready, and under --syslog gives it the log's descriptor.
 * Returns false, and has logged why, on failure. */
static bool prepare(struct helper *helper)
{
    const struct options *options = helper->options;
    int log_ends[2] = {-1, STDERR_FILENO};
    sigset_t child_ended;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    if (options->shared_dir)
        helper->child_signals = signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK);
    if ((options->shared_dir && helper->child_signals < 0) ||
        (options->syslog && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, log_ends) != 0)) {
        log_line("cannot start: %s", strerror(errno));
        return false;
    }
    helper->log_input = log_ends[0];
    if (options->shared_dir && private_server_open(&helper->server, options, log_ends[1]) != 0)
        return false;
    if (options->syslog)
        log_to_syslog();
    send_answer(helper->channel, &(struct answer){0}, options->syslog ? dup(log_ends[1]) : -1);
    return true;
}

static _Noreturn void run_helper(int channel, const struct options *options)
{
    struct helper helper = {
        .options = options, .channel = channel, .log_input = -1, .child_signals = -1};

    block_signals();
    /* Inherited sockets must close when the device closes them, and must not reach a server. */
    close_range(STDERR_FILENO + 1, (unsigned)channel - 1, 0);
    close_range((unsigned)channel + 1, UINT_MAX, 0);
    if (!prepare(&helper))
        _exit(EXIT_FAILURE);
    serve(&helper);
    socket_file_remove(&helper.socket);
    if (options->shared_dir)
        private_server_close(&helper.server);
    shutdown(helper.log_input, SHUT_RD);
    while (relay_log_line(&helper))
        continue;
    _exit(EXIT_SUCCESS);
}

/* The device's side. */

/* Returns false if the helper has gone. `fd` becomes -1 if no descriptor came. */
static bool receive_answer(int channel, struct answer *answer, int *fd)
{
    struct iovec part = {answer, sizeof *answer};
    union descriptor_space space;
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};

    *fd = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) != sizeof *answer)
        return false;
    if (CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(&space.header), sizeof *fd);
    return true;
}

/* Returns a descriptor, or a negative errno and, if the cause is known, that in `problem`. */
static int ask(const struct privsep *privsep, uint8_t request, char problem[SESSION_PROBLEM_SIZE])
{
    struct answer answer;
    int fd;

    if (send(privsep->channel, &request, sizeof request, MSG_NOSIGNAL) < 0 ||
        !receive_answer(privsep->channel, &answer, &fd))
        answer = (struct answer){-EPIPE, "the helper process has died; start the daemon again"};
    else if (!answer.error && fd < 0)
        answer = (struct answer){-EMFILE, "too many open files; raise the limit (ulimit -n)"};
    else if (!answer.error)
        return fd;
    memcpy(problem, answer.problem, sizeof answer.problem);
    return answer.error;
}

bool privsep_start(struct privsep *privsep, const struct options *options)
{
    struct answer answer;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        log_line("cannot start: %s", strerror(errno));
        return false;
    }
    *privsep = (struct privsep){.pid = fork(), .channel = ends[0]};
    if (privsep->pid == 0)
        run_helper(ends[1], options);
    if (privsep->pid < 0)
        log_line("cannot start a process: %s", strerror(errno));
    close(ends[1]);
    if (receive_answer(privsep->channel, &answer, &privsep->log_fd))
        return true;
    if (privsep->pid > 0)
        waitpid(privsep->pid, NULL, 0);
    close(privsep->channel);
    return false;
}

int privsep_dial(void *context, char problem[SESSION_PROBLEM_SIZE])
{
    return ask(context, REQUEST_DIAL, problem);
}

int privsep_listen(const struct privsep *privsep, const char *path)
{
    char problem[SESSION_PROBLEM_SIZE];
    int listener = ask(privsep, REQUEST_LISTEN, problem);

    if (listener < 0 && *problem)
        log_line("cannot listen on %s: %s", path, problem);
    else if (listener < 0)
        log_line("cannot listen on %s: %s; %s", path, strerror(-listener),
                 socket_file_advice(listener));
    return listener;
}

void privsep_stop(const struct privsep *privsep)
{
    struct pollfd hangup = {.fd = privsep->channel, .events = POLLRDHUP};

    shutdown(privsep->channel, SHUT_WR);
    if (poll(&hangup, 1, STOP_TIMEOUT_MILLISECONDS) == 1)
        waitpid(privsep->pid, NULL, 0);
}
