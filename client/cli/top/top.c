#include "client/cli/top/top.h"

#include "client/cli/top/status.h"
#include "client/cli/top/status_prometheus.h"
#include "client/cli/top/status_table.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[2J"

enum {
    OTHER_LINES = 10, /* on the screen, beside those of the clients */
};

/* Returns NULL on failure, which it logs unless a signal caused it. */
static json_t *fetch(struct remote *remote, const char *where)
{
    struct p9_message request = {.type = P9_TSTATUS, .count = session_io_size(&remote->session, 0)};
    struct p9_message reply;
    char *text = malloc(request.count);
    int error = text ? remote_call(remote, &request, &reply, text) : -ENOMEM;
    json_t *status = error ? NULL : json_loadb(text, reply.payload.count, 0, NULL);

    free(text);
    if (json_is_object(json_object_get(status, "totals")))
        return status;
    json_decref(status);
    if (error == -EPERM || error == -EACCES)
        log_line("%s shows its status to trusted local peers only: run this on its host, as root "
                 "or as the server's user",
                 where);
    else if (!remote->signal)
        log_line("cannot get the status of %s: %s", where,
                 remote_strerror(remote, error ? error : -EPROTO));
    return NULL;
}

static int show_frame(const json_t *status, const json_t *before)
{
    struct winsize screen;
    size_t most = SIZE_MAX;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0) {
        fputs(CLEAR_SCREEN, stdout);
        if (screen.ws_row > OTHER_LINES)
            most = screen.ws_row - OTHER_LINES;
    } else if (before) {
        putchar('\n');
    }
    int error = status_table_print(status, before, most);
    if (error)
        return error;
    return fflush(stdout) == 0 ? 0 : -errno;
}

/* The live view. Takes the reference to `status`, the first sample. */
static int watch(struct remote *remote, const struct arguments *arguments, json_t *status)
{
    json_t *before = NULL;

    while (status) {
        if (show_frame(status, before) != 0)
            break;
        uint64_t next = clock_now() + arguments->interval * SECOND;
        while (clock_now() < next && !remote_stopping(remote))
            remote_step(remote);
        json_decref(before);
        before = status;
        status = fetch(remote, arguments->session.address.text);
    }
    json_decref(before);
    json_decref(status);
    /* A signal is the normal way to leave this view, so main must not raise it again. */
    int exit_status = remote->signal ? EXIT_SUCCESS : EXIT_FAILURE;
    remote->signal = 0;
    return exit_status;
}

int command_top(struct remote *remote, const struct arguments *arguments)
{
    const char *where = arguments->session.address.text;
    int error = 0;

    if (!remote->session.dialect) {
        log_line("%s is not a ninepind, and has no status to show", where);
        return EXIT_FAILURE;
    }
    json_t *status = fetch(remote, where);
    if (!status)
        return EXIT_FAILURE;
    if (arguments->format == TOP_LIVE)
        return watch(remote, arguments, status);
    if (arguments->format == TOP_JSON)
        status_print_json(status);
    else if (arguments->format == TOP_PROMETHEUS)
        status_prometheus_print(status);
    else
        error = status_table_print(status, NULL, SIZE_MAX);
    json_decref(status);
    if (error)
        log_line("cannot show the status: %s", strerror(-error));
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
