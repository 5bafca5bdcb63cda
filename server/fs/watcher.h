/* One connection's inotify watches. The kernel's queue holds the changes until the client asks for
 * them, so a client that does not ask costs nothing. On the loop. */
#pragma once

#include "common/table.h"
#include "server/sched/deferred_close.h"

#include <sys/inotify.h>

/* Part of a fid. */
struct watch {
    struct table_entry entry;
    struct fid *fid;
    uint64_t cookie;
    uint64_t mount; /* the id of the one that the directory was reached through */
    int descriptor; /* -1 once it has ended */
};

/* Starts zeroed. */
struct watcher {
    struct event *readable; /* NULL until started */
    int fd;
    struct table watches;
    unsigned endings; /* counts the watches that have ended */
    struct request *waiter;
    bool overflowed; /* see watcher_report_overflow */
    /* Bytes of events: read from inotify, and of those, answered. */
    uint64_t taken, reported;
};

/* `wake` is called when there are changes after a watcher_await. */
int watcher_start(struct watcher *watcher, struct event_base *base, event_callback_fn wake);
/* No watch may be left. */
void watcher_stop(struct watcher *watcher, struct deferred_close *closes,
                  struct work_queue *work_queue);
void watcher_await(struct watcher *watcher);
/* As read(2) of the inotify descriptor. */
ssize_t watcher_take(struct watcher *watcher, void *events, size_t size);
/* What `taken` will be once all the events so far have been. */
uint64_t watcher_end_of_queue(const struct watcher *watcher);
/* Makes IN_Q_OVERFLOW the next event, after a change that inotify does not report. */
void watcher_report_overflow(struct watcher *watcher);

/* Work. Returns a watch descriptor, or a negative errno if the directory cannot be vouched for. */
int watcher_subscribe(int watcher_fd, int directory);
/* inotify has one descriptor for each directory. The watch takes it over from any other, unless
 * that reached the directory through another bind mount (-EBUSY). */
int watcher_add(struct watcher *watcher, struct watch *watch, int descriptor);
void watcher_remove(struct watcher *watcher, struct watch *watch);
struct watch *watcher_find(const struct watcher *watcher, int descriptor);
