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

enum chore {
    FIND_ACCOUNT,
    READ_CONFIG,
    KILL_PREDECESSOR,
    CLEAN_UP,
};

struct question {
    enum chore chore;
    char name[2 * LOGIN_NAME_MAX];
    struct presence presence;
};

struct steward {
    pthread_mutex_t mutex; /* pairs each question with its answer */
    int channel;
    pid_t pid;
};

static ssize_t read_config(const char *path, char *text)
{
    FILE *file = path ? fopen(path, "re") : NULL;

    if (!file)
        return path ? -errno : -ENOENT;
    size_t length = fread(text, 1, STEWARD_MAX_CONFIG, file);
    ssize_t result = ferror(file) ? -errno : fgetc(file) != EOF ? -EFBIG : (ssize_t)length;
    fclose(file);
    return result;
}

/* An answer is a length or a negative errno, and then that many bytes. */
static void answer(int channel, ssize_t result, void *data)
{
    struct iovec parts[] = {{&result, sizeof result}, {data, (size_t)MAX(result, 0)}};

    sendmsg(channel, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

static _Noreturn void serve(int channel, const struct steward_duties *duties)
{
    struct question question;
    char text[STEWARD_MAX_CONFIG];

    /* Sockets and pipes must close when the server closes them. */
    close_range(0, (unsigned)channel - 1, 0);
    close_range((unsigned)channel + 1, UINT_MAX, 0);
    while (recv(channel, &question, sizeof question, 0) == sizeof question) {
        if (question.chore == FIND_ACCOUNT) {
            struct account *account = NULL;
            question.name[sizeof question.name - 1] = '\0';
            int error = account_find(question.name, &account);
            answer(channel, error ? error : (ssize_t)account_size(account->group_count), account);
            account_release(account);
        } else if (question.chore == READ_CONFIG) {
            answer(channel, read_config(duties->config_path, text), text);
        } else if (question.chore == KILL_PREDECESSOR) {
            answer(channel, duties->may_kill ? presence_kill_holder(question.presence) : -EPERM,
                   NULL);
        } else {
            duties->clean_up(duties->context);
            break;
        }
    }
    _exit(EXIT_SUCCESS);
}

struct steward *steward_start(const struct steward_duties *duties)
{
    struct steward *steward = calloc(1, sizeof *steward);
    int ends[2];

    if (!steward || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        free(steward);
        return NULL;
    }
    steward->pid = fork();
    if (steward->pid == 0)
        serve(ends[1], duties);
    close(ends[1]);
    if (steward->pid < 0) {
        close(ends[0]);
        free(steward);
        return NULL;
    }
    steward->channel = ends[0];
    pthread_mutex_init(&steward->mutex, NULL);
    return steward;
}

void steward_dismiss(struct steward *steward)
{
    const struct question question = {.chore = CLEAN_UP};
    struct pollfd hangup = {.fd = steward->channel};

    /* Not under the mutex, which a thread that waits for the name service may hold. */
    send(steward->channel, &question, sizeof question, MSG_NOSIGNAL);
    if (poll(&hangup, 1, 1000) == 1)
        waitpid(steward->pid, NULL, 0);
}

bool steward_has_died(const struct steward *steward)
{
    return waitpid(steward->pid, NULL, WNOHANG) != 0;
}

void steward_free(struct steward *steward)
{
    close(steward->channel);
    free(steward);
}

static ssize_t ask(struct steward *steward, const struct question *question, void *data,
                   size_t capacity)
{
    ssize_t result;
    struct iovec parts[] = {{&result, sizeof result}, {data, capacity}};
    struct msghdr reply = {.msg_iov = parts, .msg_iovlen = 2};

    pthread_mutex_lock(&steward->mutex);
    if (send(steward->channel, question, sizeof *question, MSG_NOSIGNAL) < 0 ||
        recvmsg(steward->channel, &reply, 0) < (ssize_t)sizeof result)
        result = -EIO;
    pthread_mutex_unlock(&steward->mutex);
    return result;
}

int steward_find_account(struct steward *steward, const char *name, struct account **account)
{
    struct question question = {.chore = FIND_ACCOUNT};

    if (!steward)
        return account_find(name, account);
    struct account *found = malloc(account_size(ACCOUNT_MAX_GROUPS));
    if (!found)
        return -ENOMEM;
    snprintf(question.name, sizeof question.name, "%s", name);
    ssize_t size = ask(steward, &question, found, account_size(ACCOUNT_MAX_GROUPS));
    if (size <= 0) {
        free(found);
        return size < 0 ? (int)size : -EIO;
    }
    struct account *shrunk = realloc(found, (size_t)size);
    *account = shrunk ? shrunk : found;
    return 0;
}

int steward_kill_predecessor(struct steward *steward, struct presence presence)
{
    struct question question = {.chore = KILL_PREDECESSOR, .presence = presence};

    return steward ? (int)ask(steward, &question, NULL, 0) : -EPERM;
}

ssize_t steward_read_config(struct steward *steward, const char *path, char *text)
{
    if (!steward)
        return read_config(path, text);
    return ask(steward, &(struct question){.chore = READ_CONFIG}, text, STEWARD_MAX_CONFIG);
}
