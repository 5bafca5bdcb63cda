/* Notices that an export's directory has been removed, and asks the monitor for a successor once
 * there is one again, since the sandbox cannot take in a new directory. On the main thread.
 *
 * inotify reports nothing on a removed directory while that is held open, so its parent is watched.
 * While a directory is away, or its parent cannot be watched, a timer looks instead. */
#pragma once

#include "server/handover/succession.h"

struct export_watch;

/* Borrows all three. Returns NULL if out of memory. */
struct export_watch *export_watch_start(struct server *server, const struct succession *succession,
                                        struct event_base *base);
/* Frees it, unless a look at a path hangs: then it returns false. Accepts NULL. */
bool export_watch_stop(struct export_watch *watch);
