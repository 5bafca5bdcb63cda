/* One connection's inotify watches. The kernel's queue holds the changes until the client asks for
 * them, so a client that does not ask costs nothing. On the loop. */
#pragma once

#include "common/table.h"
#include "server/disposal.h"

#include <sys/inotify.h>

/* Part of a fid. */
struct watch {
    struct table_entry entry;
    struct fid *fid;
    uint64_t cookie;
    int descriptor; /* -1 once it has ended */
};

/* Starts zeroed. */
struct watcher {
    struct event *readable; /* NULL until started */
    int fd;
    struct table watches;
    unsigned endings; /* counts the watches that have ended */
    struct request *asker;
};

/* `wake` is called when there are changes after a watcher_await. */
int watcher_start(struct watcher *watcher, struct event_base *base, event_callback_fn wake);
/* No watch may be left. */
void watcher_stop(struct watcher *watcher, struct disposal *disposal, struct lane *lane);
void watcher_await(struct watcher *watcher);

/* Work. Returns a watch descriptor, or a negative errno if the directory cannot be vouched for. */
int watcher_subscribe(int watcher_fd, int directory);
/* Takes the descriptor over from any other watch that has it. */
int watcher_add(struct watcher *watcher, struct watch *watch, int descriptor);
void watcher_remove(struct watcher *watcher, struct watch *watch);
struct watch *watcher_find(const struct watcher *watcher, int descriptor);
