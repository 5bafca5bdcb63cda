/* ninepind: start-up in the order that the sandbox needs, then the main thread's event loop, which
 * accepts connections and handles signals. A server that listens is the child of a monitor. */
#include "server/banner.h"
#include "server/handover/control.h"
#include "server/handover/export_watch.h"
#include "server/handover/inheritance.h"
#include "server/handover/monitor.h"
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
    int passed_sockets; /* by systemd */
    struct succession succession;
    struct export_watch *export_watch;
    struct event_base *base;
    bool failed;
};

static bool has_monitor(const struct daemon *daemon)
{
    return daemon->succession.channel >= 0;
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;
    struct signalfd_siginfo signal;

    (void)what;
    if (read(fd, &signal, sizeof signal) != sizeof signal)
        return;
    /* SIGHUP and SIGUSR2 are for the monitor, and come here too if they are sent by name. */
    if (signal.ssi_signo == SIGUSR2 || (signal.ssi_signo == SIGHUP && has_monitor(daemon)))
        return;
    if (signal.ssi_signo != SIGCHLD) {
        event_base_loopbreak(daemon->base);
    } else if (privsep_has_died(daemon->server.privsep)) {
        log_line("the process that looks up users has died, so nobody could attach; exiting");
        daemon->failed = true;
        event_base_loopbreak(daemon->base);
    }
}

static void on_reload(void *context)
{
    struct daemon *daemon = context;

    reload_settings(&daemon->server, &daemon->options, &daemon->settings);
}

static void on_taking_over(void *context)
{
    struct daemon *daemon = context;

    inheritance_log_dropped(&daemon->succession.inheritance, &daemon->listeners);
    banner_print(&daemon->listeners);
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

static int confine(const struct daemon *daemon, bool verbose)
{
    const struct server *server = &daemon->server;
    struct sandbox sandbox;

    if (daemon->settings->no_sandbox) {
        if (verbose)
            log_line("sandbox: off");
        return 0;
    }
    int error = sandbox_enter(&sandbox, server->exports, server->export_count);
    if (error)
        log_line("cannot enter the sandbox: %s; --no-sandbox does without it", strerror(-error));
    else if (verbose)
        log_line("sandbox: no-new-privileges, seccomp%s",
                 sandbox.landlock_version ? ", Landlock" : "; this kernel has no usable Landlock");
    return error;
}

static bool start(struct daemon *daemon)
{
    struct succession *succession = &daemon->succession;
    /* Over stdio, standard error is somebody's terminal at the other end of ssh. */
    bool verbose = has_monitor(daemon) && !succession->has_predecessor;

    if (verbose)
        banner_print(&daemon->listeners);
    if (succession_deposit(succession, &daemon->listeners) != 0 ||
        server_drop_privilege(&daemon->server) != 0)
        return false;
    json_object_seed(0);
    /* With no monitor to say it later, since the sandbox forbids the socket that this needs. */
    if (!has_monitor(daemon))
        sd_notify(1, "READY=1");
    if (confine(daemon, verbose) != 0 || server_start(&daemon->server) != 0)
        return false;
    if (has_monitor(daemon))
        daemon->export_watch = export_watch_start(&daemon->server, succession, daemon->base);
    if ((has_monitor(daemon) && !daemon->export_watch) ||
        listeners_start(&daemon->listeners, daemon->base) != 0) {
        log_line("out of memory");
        return false;
    }
    return succession_start(succession, daemon->base,
                            (struct succession_hooks){on_taking_over, on_reload, daemon}) == 0;
}

static int run(struct daemon *daemon)
{
    if (!start(daemon))
        return EXIT_FAILURE;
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

static void shut_down(struct daemon *daemon, int status)
{
    struct server *server = &daemon->server;

    if (!daemon->succession.has_deposited)
        listeners_remove_new_sockets(&daemon->listeners);
    listeners_close(&daemon->listeners);
    succession_stop(&daemon->succession);
    if (server->pool)
        server_close_sessions(server);
    if (server->privsep)
        privsep_stop(server->privsep);
    bool stopped = export_watch_stop(daemon->export_watch);
    if (stopped && server->pool)
        stopped = server_stop(server, STOP_TIMEOUT);
    if (!stopped) {
        log_line("exiting while a file system does not answer");
        _exit(status);
    }
    if (server->privsep)
        privsep_free(server->privsep);
    if (daemon->base)
        event_base_free(daemon->base);
    listeners_free(&daemon->listeners);
}

static int listen_and_serve(struct daemon *daemon)
{
    struct server *server = &daemon->server;
    int signals = monitor_open_signals();
    int error = inheritance_offer_listeners(&daemon->succession.inheritance, &daemon->listeners);
    int status =
        error ? EXIT_FAILURE
              : listeners_open(&daemon->listeners, daemon->passed_sockets, daemon->options.check);

    if (status == EXIT_SUCCESS && daemon->options.check) {
        log_line("the settings are valid");
    } else if (status == EXIT_SUCCESS) {
        server->has_one_client =
            daemon->listeners.count == 1 && !listeners_are_listening(&daemon->listeners);
        server->privsep = privsep_start(&(struct privsep_options){
            .config_path = daemon->settings->config_path, .may_kill = server->has_one_client});
        daemon->base = server->privsep && signals >= 0 ? event_base_new() : NULL;
        if (!daemon->base) {
            log_line("cannot start: %s", strerror(errno));
            status = EXIT_FAILURE;
        } else {
            status = serve(daemon, signals);
        }
    }
    shut_down(daemon, status);
    return status;
}

/* Opening an export can hang, and nothing would read the signalfd meanwhile. */
static void allow_termination(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

static int open_and_serve(struct daemon *daemon)
{
    allow_termination();
    bool usable =
        server_open(&daemon->server, daemon->settings, &daemon->succession.inheritance) == 0;

    for (size_t i = 0; usable && i < daemon->settings->export_count; i++)
        usable = reload_rules_are_possible(&daemon->server, &daemon->settings->exports[i]);
    if (usable)
        banner_warn_of_nesting(&daemon->server);
    daemon->listeners = (struct listeners){.server = &daemon->server, .sock_diag = -1};
    int status = usable ? listen_and_serve(daemon) : EXIT_FAILURE;
    server_close(&daemon->server);
    return status;
}

/* Returns OPTIONS_PROCEED in the process that is to serve, and else an exit status. */
static int split_off_monitor(struct daemon *daemon, char *argv[])
{
    int status = OPTIONS_PROCEED;

    daemon->passed_sockets = sd_listen_fds(1);
    if (daemon->options.check)
        return status;
    if (!listeners_check_inherited(daemon->settings))
        return EXIT_FAILURE;
    if (listeners_will_listen(daemon->settings, daemon->passed_sockets))
        daemon->succession.channel =
            monitor_run(argv, daemon->settings, daemon->passed_sockets, &status);
    return status;
}

static int load_and_serve(struct daemon *daemon, char *argv[])
{
    struct succession *succession = &daemon->succession;

    if (succession_begin(succession) != 0)
        return EXIT_FAILURE;
    if (succession->reason == SUCCESSOR_FOR_EXPORT)
        daemon->options.config_text = inheritance_config(&succession->inheritance);
    int status = options_load(&daemon->options, NULL, &daemon->settings);
    if (status == OPTIONS_PROCEED && !succession->has_predecessor)
        status = split_off_monitor(daemon, argv);
    return status == OPTIONS_PROCEED ? open_and_serve(daemon) : status;
}

int main(int argc, char *argv[])
{
    struct daemon daemon = {.succession.channel = -1};
    int status = options_parse(&daemon.options, argc, argv);

    if (status == OPTIONS_PROCEED && daemon.options.to_reload)
        status = control_ask(daemon.options.to_reload, CONTROL_RELOAD);
    else if (status == OPTIONS_PROCEED && daemon.options.to_upgrade)
        status = control_ask(daemon.options.to_upgrade, CONTROL_UPGRADE);
    else if (status == OPTIONS_PROCEED)
        status = load_and_serve(&daemon, argv);
    succession_destroy(&daemon.succession);
    settings_free(daemon.settings);
    options_destroy(&daemon.options);
    return status;
}
