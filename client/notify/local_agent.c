#include "client/notify/local_agent.h"

#include "client/notify/mount_root.h"
#include "client/notify/replayer.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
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
    cpu_set_t allowed_cpus;
    unsigned pinned_to; /* 1 + a CPU, or 0 */
};

static void let_go(struct agent *agent)
{
    replayer_let_go(&agent->replayer);
    mount_root_close(&agent->root);
}

/* The agent and the daemon take strict turns, and waking another CPU for each turn takes longer
 * than the turn. So in a burst the agent stays on the daemon's CPU. */
static void follow_daemon(struct agent *agent)
{
    unsigned wanted = agent->replayer.command.flags >> REPLAY_CPU_SHIFT;
    cpu_set_t cpus = agent->allowed_cpus;

    if (wanted == agent->pinned_to)
        return;
    if (wanted) {
        CPU_ZERO(&cpus);
        CPU_SET(wanted - 1, &cpus);
    }
    sched_setaffinity(0, sizeof cpus, &cpus);
    agent->pinned_to = wanted;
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
        follow_daemon(agent);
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
    sched_getaffinity(0, sizeof agent.allowed_cpus, &agent.allowed_cpus);
    prctl(PR_SET_NAME, LOCAL_AGENT_NAME);
    while (read(STDIN_FILENO, token, sizeof *token) == sizeof *token) {
        int error = run_commands(&agent);
        if (error)
            return -error;
        linger(&agent);
    }
    return 0;
}
