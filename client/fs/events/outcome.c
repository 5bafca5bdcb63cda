#include "client/fs/events/outcome.h"

#include "client/fs/events/queue.h"
#include "client/fs/events/script.h"

#include <errno.h>

enum {
    QUICK_TRIES = 4, /* of one event */
    SLOW_TRIES = 5,  /* after those, with pauses of 1 to 256 ms */
};

static void note_overtaking(struct name_view *view)
{
    if (view && view->awaits_own_report)
        view->was_overtaken = true;
}

/* A lookup of its new name moves a directory's dentry too, though without an event. So that is what
 * is left to do of a move that has failed, or was made with a stand-in. */
static void end_event(struct replay *replay, struct queued_event *event, bool has_moved_subject)
{
    if (event->action != REPLAY_MOVE || !event->departing || !event->destination.view ||
        has_moved_subject) {
        queue_remove(replay, event);
        return;
    }
    event->action = REPLAY_REVALIDATE;
    event->failures = 0;
    if (!event->subject)
        event->subject = inode_hold(event->departing);
}

static void succeed(struct replay *replay, struct queued_event *event)
{
    const struct place *destination = &event->destination;

    if (event->action != REPLAY_CHANGE || event->steps & REPLAY_CREATE) {
        note_overtaking(event->place.view);
        note_overtaking(destination->view);
    }
    /* The dentry takes its timeout to the new name. It may have one from anybody but the agent. */
    if (event->place.view && destination->view && replay->fs->kernel.can_expire &&
        (event->keeps_dentry ||
         dentry_find(&replay->fs->cache, event->place.directory, event->place.view->name)))
        cache_expire_name(&replay->fs->cache, destination->directory, destination->view->name);
    if (event->place.view || destination->view)
        replay->has_given_up = false;
    queue_end_keeping(replay, event);
    end_event(replay, event, event->subject);
}

void outcome_forget(struct replay *replay)
{
    replay->must_revalidate = false;
    inode_release(&replay->fs->cache, replay->obstacle);
    replay->obstacle = NULL;
}

void outcome_give_up(struct replay *replay, struct queued_event *event, int error)
{
    const struct name_view *view = event->place.view ? event->place.view : event->destination.view;

    replay->has_given_up = true;
    outcome_forget(replay);
    if (event->action != REPLAY_REVALIDATE) {
        queue_add_repair(replay, event, &event->place, NULL);
        queue_add_repair(replay, event, &event->destination, NULL);
    }
    if (error == EROFS && replay_is_news(replay, TROUBLE_READ_ONLY))
        log_line("no inotify events for others' changes while the mount is read-only");
    if (error != EROFS && view && event->action != REPLAY_REVALIDATE) {
        if (replay_is_news(replay, TROUBLE_FAILED))
            log_line("cannot raise the inotify event for %s: %s; in such cases the directory gets "
                     "IN_ATTRIB",
                     view->name, strerror(error));
        queue_add_touch(replay, event->place.directory);
        if (event->destination.directory != event->place.directory)
            queue_add_touch(replay, event->destination.directory);
    }
    end_event(replay, event, false);
}

/* A lookup that has to move a directory's dentry gives ESTALE while another has its parent locked,
 * which may be for a trip to the server, and an obstacle may be in constant use. If waiting did not
 * help the last event, it is not that. */
static bool may_try_again(struct replay *replay, const struct queued_event *event, int error)
{
    if (event->failures < QUICK_TRIES)
        return true;
    unsigned pauses = event->failures - QUICK_TRIES;
    if ((error != ESTALE && !replay->obstacle) || pauses >= SLOW_TRIES || replay->has_given_up)
        return false;
    struct timeval pause = clock_timeval(MILLISECOND << 2 * pauses);
    evtimer_add(replay->pause, &pause);
    return true;
}

static void fail(struct replay *replay, struct queued_event *event, int error)
{
    event->failures++;
    /* The file is being run, or is leased. */
    if (error == ETXTBSY || error == EWOULDBLOCK)
        event->steps &= ~(uint32_t)REPLAY_CLOSE_WRITE;
    /* A stand-in must do for a mount point, and for a directory that we have put inside itself. */
    bool is_mount_point = error == EBUSY && event->action == REPLAY_MOVE && event->departing;
    if (is_mount_point && !replay->obstacle)
        replay->obstacle = inode_hold(event->departing);
    if (is_mount_point ||
        ((error == ELOOP || error == EINVAL) && event->failures > 1 && event->place.view)) {
        inode_release(&replay->fs->cache, event->subject);
        event->subject = NULL;
    }
    replay->must_revalidate = error != EROFS && may_try_again(replay, event, error);
    if (!replay->must_revalidate)
        outcome_give_up(replay, event, error);
}

void outcome_take(struct replay *replay, uint32_t steps_left, int error)
{
    struct queued_event *event = replay->current;
    const struct inode *shown = replay->script.subject;
    bool was_preparation =
        replay->script.command.action != event->action || replay->is_moving_aside;

    /* A watcher looks once for each of the three earlier steps. If it still does after those, it is
     * this very event that makes it look. */
    if (error == EIDRM && event->failures + 1 >= QUICK_TRIES)
        error = 0;
    if (!was_preparation && !error && event->action != REPLAY_REVALIDATE) {
        queue_add_repair(replay, event, &event->place,
                         event->action == REPLAY_CHANGE ? shown : NULL);
        queue_add_repair(replay, event, &event->destination, shown);
    }
    if (error)
        script_note_failure(replay);
    if (replay->script.command.action == REPLAY_REVALIDATE)
        script_forget_directory(replay);
    if (was_preparation)
        return;
    if (error) {
        event->steps &= steps_left;
        fail(replay, event, error);
    } else {
        succeed(replay, event);
    }
}
