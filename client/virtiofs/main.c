/* ninepin-virtiofsd: start-up in the order that the sandbox needs. The socket comes last, because
 * callers take its path as the sign that the device serves. */
#include "client/virtiofs/banner.h"
#include "client/virtiofs/command_line.h"
#include "client/virtiofs/device.h"
#include "client/virtiofs/privsep.h"
#include "client/virtiofs/sandbox.h"
#include "common/confine.h"
#include "common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

struct daemon {
    struct options options;
    struct privsep privsep;
};

static bool check_inherited(const struct options *options)
{
    const struct address *server = &options->device.session.address;

    if (!options->socket_path && sd_is_socket(options->listener, AF_UNIX, SOCK_STREAM, 1) <= 0) {
        log_line("--fd=%d: it is not a listening unix socket; --socket-path makes one",
                 options->listener);
        return false;
    }
    /* Later, that number could be a descriptor of this program's own. */
    if (server->kind == ADDRESS_FD && fcntl(server->fd, F_GETFD) < 0) {
        log_line("--server=%s: no descriptor is open under that number", server->text);
        return false;
    }
    return true;
}

/* Or else a socket could get the number of standard error, and the log with it. */
static void fill_standard_descriptors(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static bool limit_descriptors(uint32_t limit)
{
    if (limit == 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}) == 0)
        return true;
    log_line("--rlimit-nofile=%u: %s; see ulimit -Hn", limit, strerror(errno));
    return false;
}

/* Until device_run handles these signals there is nothing to lose, and the helper cleans up. */
static void exit_at_once(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

static void set_up_signals(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide the end of a child */
    signal(SIGTERM, exit_at_once);
    signal(SIGINT, exit_at_once);
    signal(SIGHUP, exit_at_once);
}

static const char *describe_landlock(const struct options *options)
{
    if (!options->landlock)
        return "";
    return confine_landlock_version() ? ", Landlock" : "; this kernel has no usable Landlock";
}

/* Returns the listener or, having logged why, a negative errno. */
static int confine_and_listen(const struct daemon *daemon)
{
    const struct options *options = &daemon->options;
    const char *landlock = describe_landlock(options);
    char directory[PATH_MAX];

    if (!getcwd(directory, sizeof directory))
        directory[0] = '\0';
    int error = sandbox_enter_for_device(options->landlock, options->seccomp);
    if (error) {
        log_line("cannot enter the sandbox: %s; --no-sandbox does without it", strerror(-error));
        return error;
    }
    int listener = options->socket_path ? privsep_listen(&daemon->privsep, options->socket_path)
                                        : options->listener;
    if (listener < 0)
        return listener;
    if (daemon->privsep.log_fd >= 0)
        dup2(daemon->privsep.log_fd, STDERR_FILENO);
    if (!options->quiet) {
        banner_print(options, directory);
        log_line("sandbox: no capabilities, no-new-privileges%s%s",
                 options->seccomp ? ", seccomp" : "", landlock);
        log_line("ready");
    }
    return listener;
}

static bool serve(struct daemon *daemon)
{
    struct session_options *session = &daemon->options.device.session;

    /* An inherited connection is this process's own, and cannot be made again. */
    if (session->address.kind != ADDRESS_FD) {
        session->dial = privsep_dial;
        session->dial_context = &daemon->privsep;
    }
    struct device *device = device_open(&daemon->options.device);
    int listener = device ? confine_and_listen(daemon) : -1;
    bool succeeded = listener >= 0 ? device_run(device, listener) : false;

    device_close(device);
    return succeeded;
}

int main(int argc, char *argv[])
{
    /* Static, since a thread that is reconnecting may outlive main. */
    static struct daemon daemon;
    int status = command_line_parse(&daemon.options, argc, argv);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!check_inherited(&daemon.options) || !limit_descriptors(daemon.options.descriptor_limit))
        return EXIT_FAILURE;
    fill_standard_descriptors();
    set_up_signals();
    if (!privsep_start(&daemon.privsep, &daemon.options))
        return EXIT_FAILURE;
    status = serve(&daemon) ? EXIT_SUCCESS : EXIT_FAILURE;
    privsep_stop(&daemon.privsep);
    return status;
}
