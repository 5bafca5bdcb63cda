#include "client/fs/events/queue.h"

#include "client/fs/events/probe.h"
#include "client/fs/events/view.h"

#include <errno.h>
#include <stdlib.h>

#define LONGEST_KEEPING (100 * MILLISECOND)

enum {
    MOST_EVENTS = 65536, /* about 50 MB, with their inodes and views */
};

void queue_keep_dentry(struct replay *replay, struct queued_event *event)
{
    struct timeval limit = clock_timeval(LONGEST_KEEPING);

    event->keeps_dentry = true;
    event->lost_dentries = event->place.view->lost_dentries + 1;
    replay->kept_dentries++;
    if (!evtimer_pending(replay->keep_timer, NULL))
        evtimer_add(replay->keep_timer, &limit);
}

void queue_end_keeping(struct replay *replay, struct queued_event *event)
{
    replay->kept_dentries -= event->keeps_dentry;
    event->keeps_dentry = false;
    if (replay->kept_dentries == 0)
        evtimer_del(replay->keep_timer);
}

void queue_expire_kept(struct replay *replay)
{
    for (struct queued_event *event = TAILQ_FIRST(&replay->events);
         event && replay->kept_dentries > 0; event = TAILQ_NEXT(event, link)) {
        if (event->keeps_dentry)
            cache_expire_name(&replay->fs->cache, event->place.directory, event->place.view->name);
        queue_end_keeping(replay, event);
    }
}

static void on_keep_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    queue_expire_kept(context);
}

int queue_open(struct replay *replay)
{
    TAILQ_INIT(&replay->events);
    replay->keep_timer = evtimer_new(replay->fs->base, on_keep_timer, replay);
    return replay->keep_timer ? 0 : -ENOMEM;
}

void queue_discard(struct replay *replay, const struct queued_event *event)
{
    struct inode *inodes[] = {event->subject, event->replaced, event->departing,
                              event->place.directory, event->destination.directory};

    view_put(replay, event->place.directory, event->place.view);
    view_put(replay, event->destination.directory, event->destination.view);
    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++)
        inode_release(&replay->fs->cache, inodes[i]);
}

static struct queued_event *find_repeated(const struct replay *replay,
                                          const struct queued_event *event)
{
    struct queued_event *last = event->place.view ? event->place.view->last : NULL;

    if (!last || last == replay->current || last->action != REPLAY_CHANGE ||
        event->action != REPLAY_CHANGE || event->steps & REPLAY_CREATE)
        return NULL;
    return (last->steps & event->steps) == event->steps ? last : NULL;
}

static void enter_view(struct name_view *view, struct queued_event *event)
{
    if (!view)
        return;
    view->last = event;
    view->pending_moves += event->action != REPLAY_CHANGE;
}

static void leave_view(struct name_view *view, const struct queued_event *event)
{
    if (!view)
        return;
    if (view->last == event)
        view->last = NULL;
    view->pending_moves -= event->action != REPLAY_CHANGE;
}

static void add_departure(struct queued_event *event)
{
    struct queued_event **link = &event->departing->departure;

    while (*link)
        link = &(*link)->next_departure;
    *link = event;
}

static struct queued_event *append(struct replay *replay, const struct queued_event *event)
{
    struct queued_event *copy = replay->event_count < MOST_EVENTS ? malloc(sizeof *copy) : NULL;

    if (!copy) {
        replay->has_overflowed = true;
        return NULL;
    }
    *copy = *event;
    TAILQ_INSERT_TAIL(&replay->events, copy, link);
    replay->event_count++;
    enter_view(copy->place.view, copy);
    enter_view(copy->destination.view, copy);
    if (copy->departing)
        add_departure(copy);
    if (copy->action == REPLAY_DELETE)
        probe_early(replay, copy);
    return copy;
}

struct queued_event *queue_add(struct replay *replay, const struct queued_event *event)
{
    struct queued_event *repeated = find_repeated(replay, event);
    struct queued_event *queued = repeated ? repeated : append(replay, event);

    if (repeated || !queued)
        queue_discard(replay, event);
    if (repeated)
        repeated->is_probed = false;
    /* A repeat, too, must wait for the notices of its report. */
    if (queued)
        queued->number = ++replay->last_number;
    replay_wake(replay);
    return queued;
}

void queue_add_touch(struct replay *replay, struct inode *inode)
{
    if (!inode)
        return;
    const struct dentry *dentry = inode_dentry(inode);
    struct queued_event event = {.action = REPLAY_CHANGE};

    if (inode_is_directory(inode)) {
        event.steps = REPLAY_ATTRIB;
        event.is_directory = true;
        event.place.directory = inode_hold(inode);
    } else {
        event.steps = REPLAY_MODIFY;
        event.place.view = dentry ? view_get(replay, dentry->parent, dentry->name) : NULL;
        if (!event.place.view)
            return;
        event.place.directory = inode_hold(dentry->parent);
    }
    event.subject = inode_hold(inode);
    queue_add(replay, &event);
}

void queue_add_repair(struct replay *replay, struct queued_event *event, const struct place *place,
                      const struct inode *shown)
{
    struct inode *directory = place_directory_in_use(replay, place);

    if (!directory || directory == shown)
        return;
    struct queued_event *repair = malloc(sizeof *repair);
    if (!repair)
        return;
    *repair = (struct queued_event){
        .action = REPLAY_REVALIDATE,
        .is_directory = true,
        .destination = {inode_hold(place->directory),
                        view_get(replay, place->directory, place->view->name)},
        .subject = inode_hold(directory)};
    repair->destination.view->pending_moves++;
    TAILQ_INSERT_AFTER(&replay->events, event, repair, link);
    replay->event_count++;
}

/* Events leave in order, so this is its directory's first departure. */
void queue_remove(struct replay *replay, struct queued_event *event)
{
    struct frontend *frontend = replay->fs->frontend;

    if (event->keeps_dentry)
        frontend->ops->drop_name(frontend, event->place.directory, event->place.view->name, false);
    queue_end_keeping(replay, event);
    if (event->departing)
        event->departing->departure = event->next_departure;
    leave_view(event->place.view, event);
    leave_view(event->destination.view, event);
    TAILQ_REMOVE(&replay->events, event, link);
    replay->event_count--;
    queue_discard(replay, event);
    free(event);
}

void queue_drop_all(struct replay *replay)
{
    for (struct queued_event *next, *event = TAILQ_FIRST(&replay->events); event; event = next) {
        next = TAILQ_NEXT(event, link);
        queue_remove(replay, event);
    }
    replay->has_overflowed = false;
}
