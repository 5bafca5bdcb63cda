#include "client/fs/events/intake.h"

#include "client/fs/events/queue.h"
#include "client/fs/events/view.h"
#include "proto/convert.h"

#define STEPS (P9_EVENT_CREATE | P9_EVENT_MODIFY | P9_EVENT_ATTRIB | P9_EVENT_CLOSE_WRITE)

_Static_assert(+P9_EVENT_CREATE == +REPLAY_CREATE && +P9_EVENT_MODIFY == +REPLAY_MODIFY &&
                   +P9_EVENT_ATTRIB == +REPLAY_ATTRIB &&
                   +P9_EVENT_CLOSE_WRITE == +REPLAY_CLOSE_WRITE,
               "a report's events are the agent's steps");

/* One name of a report. It is all NULL for the side of a rename that is not watched. */
struct side {
    struct place place;
    struct inode *found; /* held: what the server found there, some time after the change */
};

static bool was_born_later(const struct p9_attributes *one, const struct p9_attributes *other)
{
    return one->btime.seconds != other->btime.seconds
               ? one->btime.seconds > other->btime.seconds
               : one->btime.nanoseconds > other->btime.nanoseconds;
}

/* A file that the mount has never looked at gets an inode too, as it may be by the event's turn. */
static struct inode *hold_found(struct cache *cache, const struct p9_change *report)
{
    const struct p9_attributes *attributes = &report->attributes;
    struct inode *inode = attributes->valid ? inode_with_key(cache, inode_key(attributes)) : NULL;

    if (inode && inode_is(inode, attributes))
        return inode_hold(inode);
    /* The report may be older than what we know of the file that has that number now. */
    if (!attributes->valid || report->events & P9_EVENT_OWN ||
        (inode && !was_born_later(attributes, &inode->attributes)))
        return NULL;
    return inode_obtain(cache, attributes, &inode) == 0 ? inode : NULL;
}

static struct side side_of(struct replay *replay, const struct p9_change *report)
{
    struct cache *cache = &replay->fs->cache;
    struct inode *directory = cache_watched_directory(cache, report->cookie);
    char name[P9_NAME_MAX + 1];

    if (!directory || p9_name_check(report->name) != 0)
        return (struct side){0};
    memcpy(name, report->name.data, report->name.length);
    name[report->name.length] = '\0';
    struct name_view *view = view_get(replay, directory, name);
    if (!view)
        return (struct side){0};
    inode_hold(directory);
    return (struct side){{directory, view}, hold_found(cache, report)};
}

static struct inode *of_kind(const struct queued_event *event, struct inode *inode)
{
    return inode && inode_is_directory(inode) == event->is_directory ? inode : NULL;
}

static struct inode *occupant_of(const struct queued_event *event, const struct side *side)
{
    return side->place.view ? of_kind(event, side->place.view->occupant) : NULL;
}

static struct inode *hold(struct inode *inode)
{
    return inode ? inode_hold(inode) : NULL;
}

static void describe_change(struct queued_event *event, const struct side *side)
{
    struct inode *known = event->steps & REPLAY_CREATE ? NULL : occupant_of(event, side);

    event->action = REPLAY_CHANGE;
    event->subject = hold(known ? known : of_kind(event, side->found));
    view_set(side->place.view, event->subject);
}

/* A file that still has the name is not the one that lost it. */
static void describe_delete(struct queued_event *event, const struct side *side)
{
    struct inode *known = occupant_of(event, side);

    event->action = REPLAY_DELETE;
    event->subject = hold(known == side->found ? NULL : known);
    event->links = event->subject ? (uint32_t)event->subject->attributes.nlink : 0;
    view_set(side->place.view, NULL);
}

static void describe_move(struct queued_event *event, const struct side *from,
                          const struct side *to)
{
    struct inode *known = occupant_of(event, from);
    struct inode *arrived = of_kind(event, to->found);
    struct inode *replaced = event->is_directory ? NULL : occupant_of(event, to);

    event->action = REPLAY_MOVE;
    event->subject = hold(!known || (known == from->found && arrived) ? arrived : known);
    /* RENAME_EXCHANGE is reported as two renames, and replaces nothing. */
    if (replaced != event->subject && replaced != from->found && replaced != to->found)
        event->replaced = hold(replaced);
    event->links = event->replaced ? (uint32_t)event->replaced->attributes.nlink : 0;
    if (from->place.view)
        view_set(from->place.view, NULL);
    if (to->place.view)
        view_set(to->place.view, event->subject);
}

/* The kernel raised the event of our own change as it was made. But if an earlier change to that
 * name is replayed after it, a watcher would be left with the wrong one. */
static bool take_own_report(struct name_view *view)
{
    if (!view)
        return false;
    bool is_out_of_order = view->was_overtaken || view->last;
    view->awaits_own_report = view->was_overtaken = false;
    return is_out_of_order;
}

static bool is_to_be_replayed(const struct queued_event *event, const struct p9_change *report)
{
    if (!(report->events & P9_EVENT_OWN))
        return true;
    if (!(report->what & P9_CHANGE_NAME))
        return false;
    bool left_out_of_order = take_own_report(event->place.view);
    bool arrived_out_of_order = take_own_report(event->destination.view);
    return left_out_of_order || arrived_out_of_order;
}

/* Whether the cache is about to find that the subject has left that place. */
static bool is_still_cached(const struct replay *replay, const struct queued_event *event,
                            const struct side *from)
{
    const struct place *place = &from->place;
    const struct dentry *dentry =
        place->view ? dentry_find(&replay->fs->cache, place->directory, place->view->name) : NULL;

    return dentry && dentry->inode && dentry->inode == event->subject &&
           dentry->inode != from->found;
}

/* A directory's own events come again from its parent's watch, with a name. The root has none. */
static void take_nameless(struct fs *fs, const struct p9_change *report)
{
    if (report->events & P9_EVENT_ATTRIB && !(report->events & P9_EVENT_OWN) &&
        report->cookie == fs->cache.root->key)
        queue_add_touch(fs->replay, fs->cache.root);
}

static void apply(struct fs *fs, struct p9_change *report, struct p9_change *arrival,
                  bool keeps_dentry, uint64_t now)
{
    if (!keeps_dentry)
        report->events &= (uint16_t)~P9_EVENT_MOVED_FROM;
    cache_apply_report(&fs->cache, report, now);
    if (arrival)
        cache_apply_report(&fs->cache, arrival, now);
}

static void take_named(struct fs *fs, struct p9_change *report, struct p9_change *arrival,
                       uint64_t now)
{
    struct replay *replay = fs->replay;
    bool only_arrives = report->events & P9_EVENT_MOVED_TO;
    const struct p9_change *to_report = only_arrives ? report : arrival;
    struct side from = only_arrives ? (struct side){0} : side_of(replay, report);
    struct side to = to_report ? side_of(replay, to_report) : (struct side){0};
    struct queued_event event = {.steps = report->events & STEPS,
                                 .is_directory = report->events & P9_EVENT_IS_DIRECTORY,
                                 .place = from.place,
                                 .destination = to.place};

    if (!from.place.view && !to.place.view) {
        apply(fs, report, arrival, false, now);
        return;
    }
    if (to_report || report->events & P9_EVENT_MOVED_FROM)
        describe_move(&event, &from, &to);
    else if (report->events & P9_EVENT_DELETE)
        describe_delete(&event, &from);
    else
        describe_change(&event, &from);
    if (event.action != REPLAY_CHANGE && event.is_directory)
        event.departing = hold(event.subject);
    bool is_replayed = is_to_be_replayed(&event, report);
    bool is_cached = event.action == REPLAY_MOVE && is_still_cached(replay, &event, &from);
    struct queued_event *queued = is_replayed ? queue_add(replay, &event) : NULL;
    if (queued && is_cached)
        queue_keep_dentry(replay, queued);
    /* The views must last through this, or the dentries that it drops would be kept as new ones. */
    apply(fs, report, arrival, queued && is_cached, now);
    if (!is_replayed)
        queue_discard(replay, &event);
    inode_release(&fs->cache, from.found);
    inode_release(&fs->cache, to.found);
}

void intake_report(struct fs *fs, struct p9_change *report, struct p9_change *arrival, uint64_t now)
{
    bool has_event = fs_raises_events(fs) && report->events & P9_EVENT_KINDS;

    if (has_event && report->name.length > 0) {
        take_named(fs, report, arrival, now);
        return;
    }
    apply(fs, report, arrival, false, now);
    if (has_event)
        take_nameless(fs, report);
}
