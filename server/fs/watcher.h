/* One session's inotify instance and its watches.
 *
 * Events stay in the kernel's queue until the client asks for them with Tchanges, so a client that
 * does not ask costs no memory here. They are then read and merged into a change_queue, up to about
 * the size of one reply. With P9_FEATURE_EVENTS none should be lost, and the kernel's queue is
 * short, so up to 8 MiB of replies are read ahead. A "position" is a byte offset in all the events
 * that inotify has produced; Tbarrier compares positions.
 *
 * Belongs to the session's event loop, except for watcher_subscribe. Watches are borrowed. */
#pragma once

#include "server/fs/change_queue.h"
#include "server/sched/deferred_close.h"

struct fid;

/* Owned by its fid. */
struct watch {
    struct table_entry entry;
    struct fid *fid;
    uint64_t cookie;   /* the client's */
    uint64_t mount_id; /* of the mount that the directory was reached through */
    int wd;            /* inotify's watch descriptor; -1 once the watch has ended */
};

struct watcher;

struct watcher_ops {
    /* Called after each watcher_await, when there is something to drain, and at other times. */
    void (*on_changes)(struct watcher *watcher);
    /* Whether the session itself has made a change that has just been read. */
    bool (*is_own)(struct watcher *watcher, const struct change *change);
};

/* Starts zeroed. */
struct watcher {
    int fd;
    unsigned ended_watches; /* only grows */
    uint64_t reported;      /* every event before this position has been sent or dropped */
    bool is_foreign;        /* the inotify watches are another process's now, and must stay */

    /* Private. */
    struct event *readable; /* NULL until started */
    struct event *timer;
    const struct watcher_ops *ops;
    struct table watches;
    struct change_queue changes;
    uint64_t read_position;
    uint64_t own_run; /* this many of the bytes that were read last are the session's own events */
    uint64_t drain_end; /* where a drain that takes several turns will stop, or 0 */
    bool lost_changes;  /* the next change is P9_CHANGE_OVERFLOW */
};

static inline bool watcher_is_started(const struct watcher *watcher)
{
    return watcher->readable;
}

static inline size_t watcher_watch_count(const struct watcher *watcher)
{
    return table_count(&watcher->watches);
}

/* Makes the inotify instance, unless there is one. */
int watcher_start(struct watcher *watcher, struct event_base *base, const struct watcher_ops *ops);
/* Says whether the session has P9_FEATURE_EVENTS. Changes that are queued by then count as lost. */
void watcher_set_events(struct watcher *watcher, bool has_events);
/* No watch may be left. May be repeated. */
void watcher_stop(struct watcher *watcher, struct deferred_close *closes, struct work_queue *queue);
/* Does nothing before watcher_start. */
void watcher_await(struct watcher *watcher);

/* Reads and merges events until the kernel has no more, or they fill `room` bytes of a reply.
 * Returns false if it stopped early to give other sessions a turn; call watcher_await then. */
bool watcher_drain(struct watcher *watcher, size_t room);
/* Reads what the kernel has queued so far, within the limits of a turn and of reading ahead. */
void watcher_catch_up(struct watcher *watcher);
/* The most changes that watcher_take has to give. */
size_t watcher_change_count(const struct watcher *watcher);
/* As change_queue_take. */
bool watcher_take(struct watcher *watcher, size_t *room, struct change *change);
/* Advances `reported` past all that has been taken. */
void watcher_mark_reported(struct watcher *watcher);
/* The position after the newest event, whether read or still in the kernel. */
uint64_t watcher_end_position(const struct watcher *watcher);
/* The same, less any events at the end that are known to be the session's own. */
uint64_t watcher_end_of_others(const struct watcher *watcher);
/* Reports P9_CHANGE_OVERFLOW, after a change for which inotify has no event. */
void watcher_report_overflow(struct watcher *watcher);

/* Work. inotify_add_watch(2) on the file of `directory`. Returns the watch descriptor, or a
 * negative errno if changes there cannot be promised to arrive. */
int watcher_subscribe(int watcher_fd, int directory, bool with_close_write);
/* inotify has one watch descriptor for each directory. The watch takes it over from any other,
 * unless that reached the directory through another bind mount (-EBUSY). */
int watcher_add(struct watcher *watcher, struct watch *watch, int wd);
/* May be repeated. */
void watcher_remove(struct watcher *watcher, struct watch *watch);
struct watch *watcher_find(const struct watcher *watcher, int wd);
/* Ends a watch as the removal of its directory would, so that the client is told. */
void watcher_end(const struct watcher *watcher, const struct watch *watch);

/* Without the watches, which are saved with their fids and come back by watcher_add. */
void watcher_save(struct state *state, unsigned field, const struct watcher *watcher);
/* Into a zeroed watcher. */
void watcher_restore(const struct record *parent, unsigned field, struct watcher *watcher,
                     struct event_base *base, const struct watcher_ops *ops);
