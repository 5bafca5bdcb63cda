#include "client/fs/events/replay.h"

#include "client/fs/events/bystanders.h"
#include "client/fs/events/outcome.h"
#include "client/fs/events/probe.h"
#include "client/fs/events/queue.h"
#include "client/fs/events/script.h"
#include "client/fs/events/sweep.h"
#include "client/fs/events/view.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

/* An event must not come before the new contents can be read. */
static void await_notices(struct replay *replay)
{
    struct fs *fs = replay->fs;

    if (replay->noticing != replay->noticed || replay->noticed == replay->last_number)
        return;
    replay->noticing = replay->last_number;
    if (!fs->frontend->ops->await_notices(fs->frontend, fs->cache.root, true, &replay->notices))
        replay->noticed = replay->noticing;
}

static void on_noticed(struct notice_waiter *waiter)
{
    struct replay *replay = CONTAINER_OF(waiter, struct replay, notices);

    replay->noticed = replay->noticing;
    replay_wake(replay);
}

static struct queued_event *ready_event(struct replay *replay)
{
    struct queued_event *event = TAILQ_FIRST(&replay->events);

    await_notices(replay);
    if (!event || event->number > replay->noticed || evtimer_pending(replay->pause, NULL))
        return NULL;
    if (event->subject && event->subject->settling_opens > 0)
        return NULL;
    return probe_is_done(replay, event) ? event : NULL;
}

static void end_command(struct replay *replay)
{
    script_end(replay);
    replay->current = NULL;
    bystanders_release(replay);
}

static void take_result(struct replay *replay, uint32_t steps_left, int error)
{
    outcome_take(replay, steps_left, error);
    end_command(replay);
}

static int begin_script(struct replay *replay, const struct queued_event *event)
{
    struct inode *obstacle = replay->obstacle;
    enum replay_action action = replay->must_revalidate ? REPLAY_REVALIDATE : event->action;

    replay->must_revalidate = false;
    replay->obstacle = NULL;
    replay->is_moving_aside = obstacle;
    int error = obstacle ? script_begin_moving_aside(replay, obstacle)
                         : script_begin(replay, event, action);
    inode_release(&replay->fs->cache, obstacle);
    return error;
}

/* Returns whether there is one. */
static bool begin_command(struct replay *replay)
{
    for (struct queued_event *event; (event = ready_event(replay));) {
        int error = begin_script(replay, event);
        if (!error) {
            replay->current = event;
            return true;
        }
        script_end(replay);
        outcome_give_up(replay, event, -error);
    }
    script_forget_directory(replay);
    return false;
}

static void send_command(struct replay *replay, const struct call *call)
{
    struct script *script = &replay->script;
    struct iovec body = {&script->command,
                         offsetof(struct replay_command, text) + script->text_size};

    script->command.token = replay->token;
    if (!call->fs->kernel.is_guest && replay->event_count >= REPLAY_BURST)
        script->command.flags |= (uint32_t)(sched_getcpu() + 1) << REPLAY_CPU_SHIFT;
    replay->agent = replay->current ? AGENT_AWAKE : AGENT_ASLEEP;
    call->fs->frontend->ops->answer(call->fs->frontend, call->token,
                                    &(struct answer){ANSWER_IOCTL, .data = {&body, 1}});
}

void replay_next(const struct call *call, const void *argument, size_t size)
{
    struct fs *fs = call->fs;
    struct replay *replay = fs->replay;
    struct replay_command last;

    if (size == sizeof last)
        memcpy(&last, argument, offsetof(struct replay_command, text));
    if (size != sizeof last || !fs->agent.is_present || last.token != replay->token ||
        replay->agent == AGENT_WAITING) {
        call_fail(call, -ECANCELED);
        return;
    }
    /* Whatever pid namespace it is in, this is the number that its other requests will have. */
    if (!fs->kernel.is_guest)
        fs->agent.pid = call->pid;
    if (!call_is_agents(call)) {
        call_fail(call, -EPERM);
        return;
    }
    if (replay->current)
        take_result(replay, last.steps, (int)MIN(last.error, INT16_MAX));
    if (replay->sweep.count > 0 || replay->has_overflowed)
        replay_wake(replay);
    if (!begin_command(replay) && last.flags & REPLAY_MAY_WAIT && fs->kernel.is_guest) {
        replay->agent = AGENT_WAITING;
        replay->waiting_call = *call;
    } else {
        send_command(replay, call);
    }
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    struct replay *replay = context;
    struct frontend *frontend = replay->fs->frontend;

    (void)fd, (void)what;
    if (!replay->fs->agent.is_present)
        return;
    if (replay->has_overflowed && replay->event_count == 0) {
        replay->has_overflowed = false;
        replay_lose_events(replay->fs, "they came faster than they could be raised");
    }
    sweep_continue(replay);
    if (replay->agent == AGENT_WAITING && begin_command(replay)) {
        send_command(replay, &replay->waiting_call);
    } else if (replay->agent == AGENT_ASLEEP && !replay->fs->kernel.is_guest &&
               ready_event(replay)) {
        replay->agent = AGENT_AWAKE;
        frontend->ops->wake_agent(frontend);
    }
}

bool replay_is_possible(struct fs *fs)
{
    bool is_loose = fs->settings->cache == CACHE_LOOSE;

    if (!is_loose && fs_has_feature(fs, P9_FEATURE_EVENTS))
        return true;
    if (replay_is_news(fs->replay, TROUBLE_UNSUPPORTED))
        log_line("no inotify events for others' changes: %s",
                 is_loose ? "this cache mode hears of none" : "the server does not report them");
    return false;
}

void replay_lose_events(struct fs *fs, const char *cause)
{
    struct replay *replay = fs->replay;

    if (!fs->agent.is_present || !replay_is_possible(fs))
        return;
    if (replay_is_news(replay, TROUBLE_LOST))
        log_line("inotify events may be missing, as %s; in such cases every directory gets "
                 "IN_ATTRIB",
                 cause);
    view_drop_idle(replay);
    sweep_start(replay, true);
}

void replay_lose_agent(struct fs *fs)
{
    struct replay *replay = fs->replay;

    fs->agent.pid = 0;
    if (replay->current)
        take_result(replay, UINT32_MAX, ESRCH);
    script_forget_directory(replay);
    replay->agent = AGENT_ASLEEP;
    replay_wake(replay);
}

uint64_t replay_start(struct fs *fs)
{
    evutil_secure_rng_get_bytes(&fs->replay->token, sizeof fs->replay->token);
    fs->agent.is_present = true;
    fs_set_cache_policy(fs);
    if (replay_is_possible(fs))
        sweep_start(fs->replay, false);
    return fs->replay->token;
}

/* fs->agent.pid stays, since that process may still be in the middle of a command. */
void replay_stop(struct fs *fs)
{
    struct replay *replay = fs->replay;

    fs->agent.is_present = false;
    if (replay->agent == AGENT_WAITING)
        call_fail(&replay->waiting_call, -ECANCELED);
    replay->agent = AGENT_ASLEEP;
    outcome_forget(replay);
    end_command(replay);
    script_forget_directory(replay);
    sweep_stop(replay);
    queue_drop_all(replay);
    view_drop_idle(replay);
}

int replay_open(struct fs *fs)
{
    struct replay *replay = fs->replay = calloc(1, sizeof *replay);

    if (!replay)
        return -ENOMEM;
    replay->fs = fs;
    replay->notices.done = on_noticed;
    TAILQ_INIT(&replay->idle_views);
    replay->wake = event_new(fs->base, -1, 0, on_wake, replay);
    replay->pause = evtimer_new(fs->base, on_wake, replay);
    if (!replay->wake || !replay->pause || bystanders_open(replay) != 0)
        return -ENOMEM;
    return queue_open(replay);
}

void replay_close(struct fs *fs)
{
    struct replay *replay = fs->replay;

    if (!replay)
        return;
    struct event *events[] = {replay->wake, replay->patience, replay->pause, replay->keep_timer};
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    free(replay);
    fs->replay = NULL;
}
