#include "client/notify/local_agent.h"

#include "client/notify/mount_root.h"
#include "client/notify/replayer.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    LINGER_MILLISECONDS = 100, /* for which a copy of the mount is kept for the next burst */
};

struct agent {
    const char *mountpoint;
    int mount_table;
    struct mount_root root;
    struct replayer replayer;
};

static void let_go(struct agent *agent)
{
    replayer_let_go(&agent->replayer);
    mount_root_close(&agent->root);
}

/* Returns 0 when the daemon has no more commands, or a negative errno. */
static int run_commands(struct agent *agent)
{
    for (;;) {
        if (poll(&(struct pollfd){agent->mount_table, POLLPRI, 0}, 1, 0) != 0)
            let_go(agent);
        int status = agent->root.fd < 0 ? mount_root_open(&agent->root, agent->mountpoint) : 0;
        if (status < 0)
            return status;
        agent->replayer.root = agent->root.fd;
        status = replayer_step(&agent->replayer, false);
        if (status <= 0)
            return status;
    }
}

static void linger(struct agent *agent)
{
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {agent->mount_table, POLLPRI, 0}};

    if (agent->root.tree < 0 || poll(watched, 2, LINGER_MILLISECONDS) <= 0 || watched[1].revents)
        let_go(agent);
}

int local_agent_run(const char *mountpoint)
{
    struct agent agent = {mountpoint, mount_root_watch_table(), .root = MOUNT_ROOT_CLOSED};
    uint64_t *token = &agent.replayer.command.token;

    if (agent.mount_table < 0 || replayer_init(&agent.replayer, 0) != 0)
        return errno;
    prctl(PR_SET_NAME, LOCAL_AGENT_NAME);
    while (read(STDIN_FILENO, token, sizeof *token) == sizeof *token) {
        int error = run_commands(&agent);
        if (error)
            return -error;
        linger(&agent);
    }
    return 0;
}
