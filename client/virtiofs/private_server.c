#include "client/virtiofs/private_server.h"

#include "common/base.h"
#include "common/log.h"
#include "common/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Longer than ninepind itself waits for a file system that hangs. */
#define EXIT_TIMEOUT (4 * SECOND)

enum {
    CONNECTION_FD = 3,
    MAX_ARGUMENTS = 16 + OPTIONS_MAX_MAP_FLAGS,
};

static int find_program(char program[PATH_MAX])
{
    char own[PATH_MAX] = "";

    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return -errno;
    snprintf(program, PATH_MAX, "%s/ninepind", dirname(own));
    return 0;
}

static const char *advice(const char *path, int error)
{
    if (error == -ENOENT && *path == '~')
        return "the shell left the ~ alone, so write $HOME";
    if (error == -EACCES)
        return "run the daemon as a user who may enter it";
    return "--shared-dir must name a directory that exists";
}

int private_server_open(struct private_server *server, const struct options *options, int log_fd)
{
    const char *path = options->shared_dir;

    *server = (struct private_server){.options = options, .log_fd = log_fd, .directory = -1};
    int error = find_program(server->program);
    if (error) {
        log_line("cannot read /proc/self/exe: %s; is /proc mounted?", strerror(-error));
        return error;
    }
    server->directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (server->directory < 0 || faccessat(server->directory, ".", X_OK, AT_EACCESS) != 0) {
        error = -errno;
        log_line("cannot share %s: %s; %s", path, strerror(-error), advice(path, error));
        return error;
    }
    /* A killed ninepind leaves a child, and in a container nobody else may reap that. */
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
    return 0;
}

bool private_server_reap(struct private_server *server)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid != server->pid)
            continue;
        server->pid = 0;
        if (WIFSIGNALED(status))
            log_line("the private ninepind has died: %s", strsignal(WTERMSIG(status)));
    }
    return pid == 0;
}

/* The wait is bounded, since not even SIGKILL ends a process that is stuck in a file system. */
static void end_with(struct private_server *server, int signal_number)
{
    uint64_t deadline = clock_now() + EXIT_TIMEOUT;
    sigset_t child_ended;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    if (server->pid)
        wake_and_signal(server->pid, signal_number);
    for (uint64_t now = clock_now(); now < deadline; now = clock_now()) {
        struct timespec left = {(time_t)((deadline - now) / SECOND),
                                (long)((deadline - now) % SECOND)};
        if (!private_server_reap(server))
            return;
        sigtimedwait(&child_ended, NULL, &left);
    }
}

struct command {
    const char *words[MAX_ARGUMENTS];
    char listen[32], busy_poll[48], max_fids[48];
};

static void build_command(struct command *command, const struct private_server *server)
{
    const struct options *options = server->options;
    const struct device_settings *device = &options->device;
    const char **word = command->words;
    /* So that the device's own limits are the ones that a guest meets. */
    uint64_t fids = 2 * ((uint64_t)device->max_inodes + device->max_open_files) + 64 * KIB;

    snprintf(command->listen, sizeof command->listen, "--listen=fd:%d", CONNECTION_FD);
    snprintf(command->busy_poll, sizeof command->busy_poll, "--busy-poll=%" PRIu64,
             device->busy_poll / MICROSECOND);
    snprintf(command->max_fids, sizeof command->max_fids, "--max-fids=%" PRIu64,
             MIN(fids, INT32_MAX));
    *word++ = server->program;
    *word++ = command->listen;
    *word++ = command->busy_poll;
    *word++ = command->max_fids;
    /* The guest's kernel checks permissions, as it does under virtiofsd. The host checks them too
     * if an id map keeps the guest from being its root. */
    *word++ = "--no-root-squash";
    if (device->read_only)
        *word++ = "--read-only";
    if (options->map_owners)
        *word++ = "--map-owners";
    for (size_t i = 0; i < options->map_flag_count; i++)
        *word++ = options->map_flags[i];
    if (!options->landlock && !options->seccomp)
        *word++ = "--no-sandbox";
    *word++ =
        "."; /* it starts in the directory, so no name can be taken for an option or NAME=DIR */
    *word = NULL;
}

static int spawn(struct private_server *server, int connection)
{
    struct command command;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid;

    build_command(&command, server);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* In a process group of its own it misses a Ctrl-C, and can take the device's last writes. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn_file_actions_addfchdir_np(&actions, server->directory);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, server->log_fd, STDERR_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, connection, CONNECTION_FD);
    if (!error)
        error = posix_spawn(&pid, server->program, &actions, &attributes, unconst(command.words),
                            environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    server->pid = error ? 0 : pid;
    return -error;
}

int private_server_start(struct private_server *server, char problem[SESSION_PROBLEM_SIZE])
{
    int ends[2];

    /* The old one must not carry out a request after the device has sent it again. */
    end_with(server, SIGKILL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        int error = -errno;
        snprintf(problem, SESSION_PROBLEM_SIZE, "cannot make a socket: %s", strerror(-error));
        return error;
    }
    socket_tune(ends[0]);
    int error = spawn(server, ends[1]);
    close(ends[1]);
    if (!error)
        return ends[0];
    close(ends[0]);
    snprintf(problem, SESSION_PROBLEM_SIZE, "cannot run %.300s: %s%s", server->program,
             strerror(-error), error == -ENOENT ? "; it must be beside ninepin-virtiofsd" : "");
    return error;
}

void private_server_close(struct private_server *server)
{
    end_with(server, SIGTERM);
    if (server->pid)
        kill(server->pid, SIGKILL);
    if (server->directory >= 0)
        close(server->directory);
}
