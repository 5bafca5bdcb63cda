#include "client/mount/agent.h"

#include "client/fs/events/replay.h"
#include "client/fs/events/watch.h"
#include "client/notify/local_agent.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_QUICK_DEATHS = 8, /* in a row, each within a second of its start */
};

/* What stands in the agent's way may pass, as when the mount is covered for a while. So events are
 * only dropped for a second, and the next one after that starts it again. */
static void give_up(struct agent *agent, const char *cause)
{
    struct timeval rest = clock_timeval(SECOND);

    if (!agent->fs->stopping && !agent->has_logged)
        log_line("no inotify events for others' changes while they cannot be replayed on %s: %s",
                 agent->mountpoint, cause);
    agent->has_logged = true;
    replay_stop(agent->fs);
    evtimer_add(agent->rested, &rest);
}

static void on_rested(evutil_socket_t fd, short what, void *context)
{
    struct agent *agent = context;

    (void)fd, (void)what;
    if (agent->fs->stopping)
        return;
    agent->token = replay_start(agent->fs);
    watcher_listen(agent->fs);
}

static const char *explain(int error)
{
    if (error == EPERM)
        return "it was mounted in a pid namespace that this daemon is not in";
    if (error == ENOTTY || error == ECANCELED || error == ENOENT || error == ENOTDIR)
        return "the mount is not to be found there";
    return strerror(error);
}

/* Until it is reaped here, no other process can get its pid. */
static void on_exited(evutil_socket_t number, short what, void *context)
{
    struct agent *agent = context;
    int status;

    (void)number, (void)what;
    if (!agent->pid || waitpid(agent->pid, &status, WNOHANG) != agent->pid)
        return;
    agent->pid = 0;
    close(agent->doorbell);
    replay_lose_agent(agent->fs);
    agent->quick_deaths = clock_now() - agent->started_at < SECOND ? agent->quick_deaths + 1 : 0;
    if (WIFEXITED(status))
        give_up(agent, explain(WEXITSTATUS(status)));
    else if (agent->quick_deaths >= MOST_QUICK_DEATHS)
        give_up(agent, strsignal(WTERMSIG(status)));
}

/* Returns 0 or an errno. /proc/self/exe is this very program, also after an upgrade. */
static int spawn(struct agent *agent, int input)
{
    char *arguments[] = {unconst(LOCAL_AGENT_NAME), unconst(agent->mountpoint), NULL};
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);

    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (!error)
        error = posix_spawn(&agent->pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static int start(struct agent *agent)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    int error = spawn(agent, ends[0]);
    close(ends[0]);
    if (error) {
        agent->pid = 0;
        close(ends[1]);
    }
    agent->doorbell = ends[1];
    agent->started_at = clock_now();
    return error;
}

/* It is rung only when it has heard the last ring, so the pipe never fills. After EPIPE comes
 * SIGCHLD. */
void agent_wake(struct agent *agent)
{
    int error = agent->pid ? 0 : start(agent);

    if (!error && write(agent->doorbell, &agent->token, sizeof agent->token) < 0 && errno != EPIPE)
        error = errno;
    if (error)
        give_up(agent, strerror(error));
}

int agent_enable(struct agent *agent, struct fs *fs, const char *mountpoint)
{
    *agent = (struct agent){.fs = fs, .mountpoint = mountpoint};
    agent->exited = evsignal_new(fs->base, SIGCHLD, on_exited, agent);
    agent->rested = evtimer_new(fs->base, on_rested, agent);
    if (!agent->exited || !agent->rested || evsignal_add(agent->exited, NULL) != 0)
        return -ENOMEM;
    agent->token = replay_start(fs);
    return 0;
}

void agent_close(struct agent *agent)
{
    if (agent->pid)
        close(agent->doorbell);
    if (agent->exited)
        event_free(agent->exited);
    if (agent->rested)
        event_free(agent->rested);
}
