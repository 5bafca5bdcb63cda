/* ninepind: start-up in the order that the sandbox needs, then the main thread's event loop, which
 * accepts connections and handles signals. */
#include "server/banner.h"
#include "server/reload.h"
#include "server/sandbox.h"
#include "server/server.h"
#include "server/session/shard.h"

#include <errno.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Connections close at once. This is only how long hung work may delay the exit. */
#define STOP_TIMEOUT (3 * SECOND)

struct daemon {
    struct options options;
    struct settings *settings; /* the newest */
    struct server server;
    struct listeners listeners;
    struct event_base *base;
    bool failed;
};

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;
    struct signalfd_siginfo signal;

    (void)what;
    if (read(fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP && listeners_are_listening(&daemon->listeners)) {
        reload_settings(&daemon->server, &daemon->options, &daemon->settings);
    } else if (signal.ssi_signo != SIGCHLD) {
        event_base_loopbreak(daemon->base);
    } else if (privsep_has_died(daemon->server.privsep)) {
        log_line("the process that looks up users has died, so nobody could attach; exiting");
        daemon->failed = true;
        event_base_loopbreak(daemon->base);
    }
}

static void on_session_ended(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;
    eventfd_t ended;

    (void)what;
    eventfd_read(fd, &ended);
    if (!listeners_are_listening(&daemon->listeners) && shard_total_sessions(&daemon->server) == 0)
        event_base_loopbreak(daemon->base);
}

static void on_mounts(evutil_socket_t fd, short what, void *server)
{
    (void)fd, (void)what;
    server_check_mounts(server);
}

/* Blocked in every thread, and in the privsep helper, so that none interrupts work. */
static int open_signals(void)
{
    sigset_t signals;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int confine(const struct daemon *daemon, bool verbose)
{
    const struct server *server = &daemon->server;
    struct sandbox sandbox;

    if (daemon->settings->no_sandbox) {
        if (verbose)
            log_line("sandbox: off");
        return 0;
    }
    int error = sandbox_enter(&sandbox, server->exports, server->export_count,
                              !daemon->settings->config_path);
    if (error)
        log_line("cannot enter the sandbox: %s; --no-sandbox does without it", strerror(-error));
    else if (verbose)
        log_line("sandbox: no-new-privileges, seccomp%s",
                 sandbox.landlock_version ? ", Landlock" : "; this kernel has no usable Landlock");
    return error;
}

static int run(struct daemon *daemon)
{
    /* Over stdio, standard error is somebody's terminal at the other end of ssh. */
    bool verbose = listeners_are_listening(&daemon->listeners);

    if (verbose)
        banner_print(&daemon->listeners);
    if (server_drop_privilege(&daemon->server) != 0)
        return EXIT_FAILURE;
    json_object_seed(0);
    /* Before the sandbox, which forbids the socket that this needs. Clients wait in the backlog. */
    sd_notify(1, "READY=1");
    if (confine(daemon, verbose) != 0)
        return EXIT_FAILURE;
    if (server_start(&daemon->server) != 0)
        return EXIT_FAILURE;
    if (listeners_start(&daemon->listeners, daemon->base) != 0) {
        log_line("out of memory");
        return EXIT_FAILURE;
    }
    if (verbose)
        log_line("ready");
    int error = event_base_dispatch(daemon->base);
    return !error && !daemon->failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int serve(struct daemon *daemon, int signals)
{
    struct event *events[] = {
        event_new(daemon->base, signals, EV_READ | EV_PERSIST, on_signal, daemon),
        event_new(daemon->base, daemon->server.ended_eventfd, EV_READ | EV_PERSIST,
                  on_session_ended, daemon),
        event_new(daemon->base, daemon->server.mounts.change_fd, EV_READ | EV_ET | EV_PERSIST,
                  on_mounts, &daemon->server),
    };
    int status = EXIT_FAILURE;
    bool ready = true;

    for (size_t i = 0; ready && i < ARRAY_LENGTH(events); i++)
        ready = events[i] ? event_add(events[i], NULL) == 0 : false;
    if (ready)
        status = run(daemon);
    else
        log_line("out of memory or descriptors");
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    return status;
}

static int listen_and_serve(struct daemon *daemon)
{
    struct server *server = &daemon->server;
    int signals = open_signals();
    int status = listeners_open(&daemon->listeners, daemon->options.check);

    if (status == EXIT_SUCCESS && daemon->options.check) {
        log_line("the settings are valid");
    } else if (status == EXIT_SUCCESS) {
        server->has_one_client =
            daemon->listeners.count == 1 && !listeners_are_listening(&daemon->listeners);
        server->privsep = privsep_start(&(struct privsep_options){
            .config_path = daemon->settings->config_path,
            .may_kill = server->has_one_client,
            .clean_up = listeners_remove_sockets,
            .context = &daemon->listeners,
        });
        daemon->base = server->privsep && signals >= 0 ? event_base_new() : NULL;
        if (!daemon->base) {
            log_line("cannot start: %s", strerror(errno));
            status = EXIT_FAILURE;
        } else {
            status = serve(daemon, signals);
        }
    }
    listeners_close(&daemon->listeners);
    if (server->pool)
        server_close_sessions(server);
    if (server->privsep)
        privsep_stop(server->privsep);
    else
        listeners_remove_sockets(&daemon->listeners);
    bool stopped = server->pool ? server_stop(server, STOP_TIMEOUT) : true;
    if (!stopped) {
        log_line("exiting while a file system does not answer");
        _exit(status);
    }
    if (server->privsep)
        privsep_free(server->privsep);
    if (daemon->base)
        event_base_free(daemon->base);
    listeners_free(&daemon->listeners);
    return status;
}

static int open_and_serve(struct daemon *daemon)
{
    if (!daemon->options.check && !listeners_check_inherited(daemon->settings))
        return EXIT_FAILURE;
    bool usable = server_open(&daemon->server, daemon->settings) == 0;

    for (size_t i = 0; usable && i < daemon->settings->export_count; i++)
        usable = reload_rules_are_possible(&daemon->server, &daemon->settings->exports[i]);
    if (usable)
        banner_warn_of_nesting(&daemon->server);
    daemon->listeners.server = &daemon->server;
    int status = usable ? listen_and_serve(daemon) : EXIT_FAILURE;
    server_close(&daemon->server);
    return status;
}

int main(int argc, char *argv[])
{
    struct daemon daemon = {0};
    int status = options_parse(&daemon.options, argc, argv);

    if (status == OPTIONS_PROCEED)
        status = options_load(&daemon.options, NULL, &daemon.settings);
    if (status == OPTIONS_PROCEED)
        status = open_and_serve(&daemon);
    settings_free(daemon.settings);
    options_destroy(&daemon.options);
    return status;
}
