#include "client/rpc/ssh.h"

#include "client/rpc/ssh_log.h"
#include "common/base.h"
#include "common/dial.h"
#include "common/value.h"
#include "proto/codec.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NO_DEADLINE UINT64_MAX
/* How long ssh gets to explain a failure, once its output has ended. */
#define LAST_WORDS_TIMEOUT SECOND

/* ssh exits with 255 for every failure of its own, so only its words tell these from an outage. */
static const struct refusal {
    const char *words, *meaning;
} refusals[] = {
    {"Host key verification failed", "its host key is unknown or has changed"},
    {"Permission denied (", "authentication was refused"},
    {"Too many authentication failures", "authentication was refused"},
};

struct attempt {
    const struct address *address;
    const struct ssh_options *options;
    bool is_first;
    uint64_t deadline;
    struct dial_command command;
    int socket;
    int log_fd;
    bool log_has_ended;
    char log[2 * PIPE_BUF + 1]; /* the end of ssh's standard error, as a string */
    char output[16 * KIB];
    size_t output_size;
    char *problem;
};

__attribute__((format(printf, 3, 4))) static int fail(struct attempt *attempt, int error,
                                                      const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(attempt->problem, SSH_PROBLEM_SIZE, format, arguments);
    va_end(arguments);
    return error;
}

/* Starting ssh, and hearing from it. */

static int start(struct attempt *attempt, const char *line)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return -errno;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    attempt->log_fd = ends[0];
    attempt->command = (struct dial_command){
        .line = line, .error_fd = ends[1], .has_own_session = !attempt->is_first};
    attempt->socket = dial_command(&attempt->command);
    close(ends[1]);
    return MIN(attempt->socket, 0);
}

/* A first dial shows ssh's lines as they come, since the user may have to act on them. Redials
 * would repeat them without end. */
static void read_log(struct attempt *attempt)
{
    size_t used = strlen(attempt->log);

    if (used > PIPE_BUF) {
        memmove(attempt->log, attempt->log + used - PIPE_BUF, PIPE_BUF);
        used = PIPE_BUF;
    }
    ssize_t length = read(attempt->log_fd, attempt->log + used, PIPE_BUF);
    attempt->log_has_ended = length == 0;
    attempt->log[used + (size_t)MAX(length, 0)] = '\0';
    if (attempt->is_first)
        ssh_log_lines(attempt->log + used, NULL);
}

/* Reads the log until `fd` is readable or, if that is -1, until the log ends. Returns false at the
 * deadline. */
static bool await(struct attempt *attempt, int fd, uint64_t deadline)
{
    while (fd >= 0 || !attempt->log_has_ended) {
        struct pollfd watched[] = {
            {.fd = fd, .events = POLLIN},
            {.fd = attempt->log_has_ended ? -1 : attempt->log_fd, .events = POLLIN}};
        uint64_t now = clock_now();
        if (now >= deadline)
            return false;
        poll(watched, ARRAY_LENGTH(watched), (int)MIN((deadline - now) / MILLISECOND + 1, INT_MAX));
        if (watched[1].revents)
            read_log(attempt);
        if (watched[0].revents)
            break;
    }
    return true;
}

/* Adds to `output`. Returns 0, -ETIMEDOUT, -EMSGSIZE if that is full, or -EPIPE at its end. */
static int receive(struct attempt *attempt)
{
    size_t room = sizeof attempt->output - 1 - attempt->output_size;

    if (room == 0)
        return -EMSGSIZE;
    if (!await(attempt, attempt->socket, attempt->deadline))
        return -ETIMEDOUT;
    ssize_t length = recv(attempt->socket, attempt->output + attempt->output_size, room, 0);
    if (length <= 0)
        return -EPIPE;
    attempt->output_size += (size_t)length;
    return 0;
}

/* A failure shows when the answer is awaited. */
static void transmit(const struct attempt *attempt, const void *bytes, size_t size)
{
    send(attempt->socket, bytes, size, MSG_NOSIGNAL);
}

/* Explaining a failure. */

static const char *last_line(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && strchr("\r\n", text[length - 1]))
        text[--length] = '\0';
    const char *newline = strrchr(text, '\n');
    return newline ? newline + 1 : text;
}

/* How much of the output to quote. */
static int excerpt_length(const char *text)
{
    return (int)MIN(strcspn(text, "\r\n"), 80);
}

static const char *first_output(const struct attempt *attempt)
{
    return attempt->output + strspn(attempt->output, "\r\n");
}

static int explain_noise(struct attempt *attempt)
{
    const char *noise = first_output(attempt);

    return fail(attempt, -EPROTO,
                "the remote shell printed \"%.*s\" and no answer came; a login script such as "
                "~/.bashrc must be quiet when it has no terminal, and the account must be able to "
                "run sh",
                excerpt_length(noise), noise);
}

static int explain_end(struct attempt *attempt)
{
    shutdown(attempt->socket, SHUT_WR);
    await(attempt, -1, clock_now() + LAST_WORDS_TIMEOUT);
    for (size_t i = 0; i < ARRAY_LENGTH(refusals); i++) {
        if (strstr(attempt->log, refusals[i].words))
            return fail(attempt, -EKEYREJECTED, "%s", refusals[i].meaning);
    }
    if (attempt->output_size > 0)
        return explain_noise(attempt);
    if (!attempt->is_first && *last_line(attempt->log))
        return fail(attempt, -ENOTCONN, "%s", last_line(attempt->log));
    return fail(attempt, -ENOTCONN,
                "ssh ended before the server started; see whether ssh can run a command there, and "
                "for an account with a forced command use exec:ssh HOST");
}

static int explain(struct attempt *attempt, int error)
{
    if (error == -EPIPE)
        return explain_end(attempt);
    /* The socket has not ended, so the process group still exists. */
    if (attempt->command.has_own_session)
        kill(-attempt->command.pid, SIGKILL);
    return error == -ETIMEDOUT ? fail(attempt, error, "ssh got no answer in time")
                               : explain_noise(attempt);
}

/* An ssh address: the script, and its greeting. */

/* Makes `output` a string of what came before the greeting, and returns the greeting's words. */
static char *cut_greeting(struct attempt *attempt)
{
    char *marker =
        memmem(attempt->output, attempt->output_size, SSH_GREETING, strlen(SSH_GREETING));

    if (!marker)
        return NULL;
    char *words = marker + strlen(SSH_GREETING);
    char *end = strchr(words, '\n');
    if (!end)
        return NULL;
    *marker = *end = '\0';
    return words;
}

/* What follows `prefix` in `text`, or NULL. */
static char *after(char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int take_ids(struct attempt *attempt, char *ids, struct ssh_login *login)
{
    const char *first = strsep(&ids, " ");
    const char *noise = first_output(attempt);
    uint64_t uid;
    uint64_t gid;

    if (!ids || value_parse_number(first, UINT32_MAX - 1, &uid) != 0 ||
        value_parse_number(ids, UINT32_MAX - 1, &gid) != 0)
        return fail(attempt, -EPROTO, "id -u and id -g print no numbers there");
    login->uid = (uint32_t)uid;
    login->gid = (uint32_t)gid;
    if (*noise && attempt->is_first)
        log_line("warning: a login script of %s, such as ~/.bashrc, prints \"%.*s\" on standard "
                 "output; that is skipped, but later output would break the connection",
                 attempt->address->host, excerpt_length(noise), noise);
    return 0;
}

static int explain_greeting(struct attempt *attempt, char *words)
{
    const char *machine = after(words, SSH_NO_SERVER);
    const char *server = attempt->options->server_command;

    await(attempt, -1, clock_now() + LAST_WORDS_TIMEOUT);
    if (machine) {
        char *advice = ssh_command_install_advice(attempt->address, attempt->options, machine);
        fail(attempt, 0, "ninepind is not installed there; %s", advice ? advice : "install it");
        free(advice);
        return -ENOPKG;
    }
    if (strcmp(words, SSH_NO_DIRECTORY) == 0)
        return fail(attempt, -ENOTDIR, "\"%s\" is no directory there, or the user may not enter it",
                    attempt->address->target);
    if (server)
        return fail(attempt, -ENOEXEC, "server_command does not run there: %s", server);
    return fail(attempt, -ENOEXEC,
                "ninepind is there but does not run; it needs libraries (on Debian: apt install "
                "libcap2 libevent-core-2.1-7 libjansson4 libseccomp2 libsystemd0), and must be "
                "built for that system");
}

static int run_script(struct attempt *attempt, const char *script, struct ssh_login *login)
{
    char *words;

    transmit(attempt, script, strlen(script));
    while (!(words = cut_greeting(attempt))) {
        int error = receive(attempt);
        if (error)
            return explain(attempt, error);
    }
    char *ids = after(words, SSH_READY);
    return ids ? take_ids(attempt, ids, login) : explain_greeting(attempt, words);
}

/* An exec: command has no greeting, so the answer to a Tversion shows that it got through. The
 * session's own Tversion then starts afresh. */
static int probe_server(struct attempt *attempt)
{
    const struct p9_message request = {
        .type = P9_TVERSION, .tag = P9_NOTAG, .version = {P9_MSIZE_MIN, p9_string_of(P9_VERSION)}};
    uint8_t bytes[64];
    struct p9_frame frame;
    struct p9_header header;

    p9_encode(&frame, &request, P9_INLINE, bytes, sizeof bytes);
    transmit(attempt, frame.head.iov_base, frame.head.iov_len);
    for (;;) {
        int error = p9_peek(&header, attempt->output, attempt->output_size, P9_MSIZE_MIN);
        if (!error && attempt->output_size >= header.size)
            return 0;
        if (error != -EMSGSIZE)
            error = receive(attempt);
        if (error)
            return explain(attempt, error);
    }
}

static int converse(struct attempt *attempt, const char *line, const char *script,
                    struct ssh_login *login)
{
    int error = start(attempt, line);

    if (error)
        return fail(attempt, error, "cannot start ssh: %s", strerror(-error));
    return script ? run_script(attempt, script, login) : probe_server(attempt);
}

int ssh_dial(const struct address *address, const struct ssh_options *options, uint64_t timeout,
             struct ssh_login *login, char problem[SSH_PROBLEM_SIZE])
{
    struct attempt attempt = {.address = address,
                              .options = options,
                              .is_first = timeout == 0,
                              .deadline = timeout ? clock_now() + timeout : NO_DEADLINE,
                              .socket = -1,
                              .log_fd = -1,
                              .problem = problem};
    int error;

    if (address->kind == ADDRESS_EXEC) {
        error = converse(&attempt, address->target, NULL, login);
    } else {
        char *line = ssh_command_line(address, options, attempt.is_first);
        char *script = ssh_command_script(address, options);
        error = line && script ? converse(&attempt, line, script, login)
                               : fail(&attempt, -ENOMEM, "%s", strerror(ENOMEM));
        free(line);
        free(script);
    }
    if (!error) {
        login->log_fd = attempt.log_fd;
        return attempt.socket;
    }
    if (attempt.socket >= 0)
        close(attempt.socket);
    if (attempt.log_fd >= 0)
        close(attempt.log_fd);
    return error;
}
