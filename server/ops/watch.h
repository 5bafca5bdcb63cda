/* Twatch, Tchanges and Tbarrier: telling a client what has changed on the host.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/fs/watcher.h"
#include "server/session/operation.h"

extern const struct operation op_watch, op_changes, op_barrier;

/* For a watcher that a hand-over restores. */
extern const struct watcher_ops watch_watcher_ops;
