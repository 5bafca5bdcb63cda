#include "server/auth/privsep.h"

#include "common/base.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum command {
    FIND_ACCOUNT,
    READ_CONFIG,
    KILL_PREDECESSOR,
    STOP,
};

struct query {
    enum command command;
    char name[2 * LOGIN_NAME_MAX];
    struct session_marker marker;
};

struct privsep {
    pthread_mutex_t mutex; /* pairs each query with its answer */
    int channel;
    pid_t pid;
};

static ssize_t read_config(const char *path, char *text)
{
    FILE *file = path ? fopen(path, "re") : NULL;

    if (!file)
        return path ? -errno : -ENOENT;
    size_t length = fread(text, 1, PRIVSEP_MAX_CONFIG, file);
    ssize_t result = (ssize_t)length;
    if (ferror(file))
        result = -errno;
    else if (fgetc(file) != EOF)
        result = -EFBIG;
    fclose(file);
    return result;
}

/* An answer is a length or a negative errno, and then that many bytes. */
static void answer(int channel, ssize_t result, void *data)
{
    struct iovec parts[] = {{&result, sizeof result}, {data, (size_t)MAX(result, 0)}};

    sendmsg(channel, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

static _Noreturn void serve(int channel, const struct privsep_options *options)
{
    struct query query;
    char text[PRIVSEP_MAX_CONFIG];

    /* Sockets and pipes must close when the server closes them. */
    close_range(0, (unsigned)channel - 1, 0);
    close_range((unsigned)channel + 1, UINT_MAX, 0);
    while (recv(channel, &query, sizeof query, 0) == sizeof query) {
        if (query.command == FIND_ACCOUNT) {
            struct account *account = NULL;
            query.name[sizeof query.name - 1] = '\0';
            int error = account_find(query.name, &account);
            answer(channel, error ? error : (ssize_t)account_size(account->group_count), account);
            account_release(account);
        } else if (query.command == READ_CONFIG) {
            answer(channel, read_config(options->config_path, text), text);
        } else if (query.command == KILL_PREDECESSOR) {
            answer(channel, options->may_kill ? session_marker_kill_holder(query.marker) : -EPERM,
                   NULL);
        } else {
            break;
        }
    }
    _exit(EXIT_SUCCESS);
}

struct privsep *privsep_start(const struct privsep_options *options)
{
    struct privsep *privsep = calloc(1, sizeof *privsep);
    int ends[2];

    if (!privsep)
        return NULL;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        free(privsep);
        return NULL;
    }
    privsep->pid = fork();
    if (privsep->pid == 0)
        serve(ends[1], options);
    close(ends[1]);
    if (privsep->pid < 0) {
        close(ends[0]);
        free(privsep);
        return NULL;
    }
    privsep->channel = ends[0];
    pthread_mutex_init(&privsep->mutex, NULL);
    return privsep;
}

void privsep_stop(struct privsep *privsep)
{
    const struct query query = {.command = STOP};
    struct pollfd hangup = {.fd = privsep->channel};

    /* Not under the mutex, which a thread that waits for the name service may hold. */
    send(privsep->channel, &query, sizeof query, MSG_NOSIGNAL);
    if (poll(&hangup, 1, 1000) == 1)
        waitpid(privsep->pid, NULL, 0);
}

bool privsep_has_died(const struct privsep *privsep)
{
    return waitpid(privsep->pid, NULL, WNOHANG) != 0;
}

void privsep_free(struct privsep *privsep)
{
    close(privsep->channel);
    free(privsep);
}

static ssize_t ask(struct privsep *privsep, const struct query *query, void *data, size_t capacity)
{
    ssize_t result;
    struct iovec parts[] = {{&result, sizeof result}, {data, capacity}};
    struct msghdr reply = {.msg_iov = parts, .msg_iovlen = 2};

    pthread_mutex_lock(&privsep->mutex);
    ssize_t length = send(privsep->channel, query, sizeof *query, MSG_NOSIGNAL);
    if (length >= 0)
        length = recvmsg(privsep->channel, &reply, 0);
    if (length < (ssize_t)sizeof result)
        result = -EIO;
    pthread_mutex_unlock(&privsep->mutex);
    return result;
}

int privsep_find_account(struct privsep *privsep, const char *name, struct account **account)
{
    struct query query = {.command = FIND_ACCOUNT};

    if (!privsep)
        return account_find(name, account);
    struct account *found = malloc(account_size(ACCOUNT_MAX_GROUPS));
    if (!found)
        return -ENOMEM;
    snprintf(query.name, sizeof query.name, "%s", name);
    ssize_t size = ask(privsep, &query, found, account_size(ACCOUNT_MAX_GROUPS));
    if (size <= 0) {
        free(found);
        return size < 0 ? (int)size : -EIO;
    }
    struct account *shrunk = realloc(found, (size_t)size);
    *account = shrunk ? shrunk : found;
    return 0;
}

int privsep_kill_predecessor(struct privsep *privsep, struct session_marker marker)
{
    struct query query = {.command = KILL_PREDECESSOR, .marker = marker};

    return privsep ? (int)ask(privsep, &query, NULL, 0) : -EPERM;
}

ssize_t privsep_read_config(struct privsep *privsep, const char *path, char *text)
{
    if (!privsep)
        return read_config(path, text);
    return ask(privsep, &(struct query){.command = READ_CONFIG}, text, PRIVSEP_MAX_CONFIG);
}
