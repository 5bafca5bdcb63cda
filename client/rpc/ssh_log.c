#include "client/rpc/ssh_log.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "ssh: "

struct ssh_log {
    struct event *readable;
    struct log_limit limit;
};

void ssh_log_lines(const char *text, struct log_limit *limit)
{
    while (*(text += strspn(text, "\r\n"))) {
        /* Some of ssh's own lines have it already. */
        const char *prefix = strncmp(text, PREFIX, strlen(PREFIX)) == 0 ? "" : PREFIX;
        int length = (int)strcspn(text, "\r\n");
        if (limit)
            log_limited(limit, "%s%.*s", prefix, length, text);
        else
            log_line("%s%.*s", prefix, length, text);
        text += length;
    }
}

/* Returns false once the pipe has ended. */
static bool copy_some(int fd, struct log_limit *limit)
{
    char text[PIPE_BUF + 1];
    ssize_t length = read(fd, text, PIPE_BUF);

    if (length <= 0)
        return length < 0 && errno == EAGAIN;
    text[length] = '\0';
    ssh_log_lines(text, limit);
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct ssh_log *log = context;

    (void)what;
    if (!copy_some(fd, &log->limit))
        event_del(log->readable);
}

struct ssh_log *ssh_log_new(struct event_base *base, int fd)
{
    struct ssh_log *log = calloc(1, sizeof *log);

    if (log)
        log->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, log);
    if (!log || !log->readable) {
        free(log);
        close(fd);
        return NULL;
    }
    event_add(log->readable, NULL);
    return log;
}

void ssh_log_move(struct ssh_log *log, struct event_base *base)
{
    if (!log)
        return;
    event_del(log->readable);
    event_base_set(base, log->readable);
    event_add(log->readable, NULL);
}

void ssh_log_free(struct ssh_log *log)
{
    if (!log)
        return;
    int fd = event_get_fd(log->readable);
    event_free(log->readable);
    copy_some(fd, &log->limit);
    close(fd);
    free(log);
}

void ssh_log_until_end(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    struct log_limit limit = {0};

    do
        poll(&watched, 1, -1);
    while (copy_some(fd, &limit));
    close(fd);
}
