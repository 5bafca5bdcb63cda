#include "client/fs/events/bystanders.h"

#include "client/fs/events/script.h"
#include "client/fs/events/view.h"

#include <errno.h>

#define PATIENCE (100 * MILLISECOND) /* with one command */

static void on_patience_over(evutil_socket_t fd, short what, void *context)
{
    struct replay *replay = context;

    (void)fd, (void)what;
    replay->is_overdue = true;
    request_wake(&replay->waiters);
}

int bystanders_open(struct replay *replay)
{
    TAILQ_INIT(&replay->waiters);
    replay->patience = evtimer_new(replay->fs->base, on_patience_over, replay);
    return replay->patience ? 0 : -ENOMEM;
}

void bystanders_release(struct replay *replay)
{
    replay->is_overdue = false;
    evtimer_del(replay->patience);
    request_wake(&replay->waiters);
}

static int await_command(struct request *request)
{
    struct replay *replay = request->fs->replay;
    struct timeval limit = clock_timeval(PATIENCE);

    if (replay->is_overdue)
        return READY;
    if (!evtimer_pending(replay->patience, NULL))
        evtimer_add(replay->patience, &limit);
    return request_wait(request, &replay->waiters);
}

/* The script may have a stand-in, and the agent still come upon the file by a cached dentry. */
static bool is_in_agents_hands(const struct replay *replay, const struct inode *inode)
{
    for (size_t i = 0; i < replay->script.described_count; i++) {
        if (replay->script.described[i].inode == inode)
            return true;
    }
    return replay->current && replay->current->subject == inode;
}

int check_file_not_replaying(struct request *request)
{
    return is_in_agents_hands(request->fs->replay, request->inode) ? await_command(request) : READY;
}

void replay_end_settling(struct fs *fs, struct inode *inode)
{
    inode->settling_opens--;
    if (fs->replay->event_count > 0)
        replay_wake(fs->replay);
}

/* Once it has the dentry, the agent needs no lock that this lookup's caller could be holding. */
int check_name_not_replaying(struct request *request, const char *name)
{
    struct script *script = &request->fs->replay->script;
    const struct script_name *source = script->source;
    bool agent_has_dentry =
        script->command.action == REPLAY_CHANGE && source && source->inode && source->was_asked;

    if (!agent_has_dentry || script_find(script, request->inode, name) != source)
        return READY;
    return await_command(request);
}

bool replay_needs_name(const struct fs *fs, const struct inode *directory, const char *name,
                       bool is_negative)
{
    const struct name_view *view = view_find(fs->replay, directory, name);

    return view && (is_negative ? view->pending : view->pending_moves) > 0;
}
