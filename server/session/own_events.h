/* Tells which inotify events a session's own requests have raised, for P9_EVENT_OWN.
 *
 * inotify does not say who made a change. But the kernel queues an event before the system call
 * returns. So the queue is read before a request's work and as soon as that has succeeded, and an
 * event counts as the session's if it has the name and the kind that some request at work would
 * raise.
 *
 * On the session's event loop. */
#pragma once

#include "server/session/session.h"

/* Around each run of a request's work. The second may be repeated. */
void own_events_begin(struct request *request);
void own_events_end(struct request *request, bool succeeded);

/* For struct watcher_ops. */
bool own_events_include(struct watcher *watcher, const struct change *change);
