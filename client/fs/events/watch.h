/* Fetches the server's change reports, and hands them to intake.h. One Tchanges is kept waiting at
 * the server. The watches themselves start with steps_add_watch. */
#pragma once

#include "client/fs/core/fs.h"

/* Returns 0 or -ENOMEM. */
int watcher_open(struct fs *fs);
/* Call it for each new connection. */
void watcher_listen(struct fs *fs);

/* Between these two, reports are fetched without a pause. */
void watcher_hurry(struct fs *fs);
void watcher_relax(struct fs *fs);

/* Whether a Tbarrier is needed, and possible, to be sure of having heard of all changes so far. */
bool watcher_has_barrier(const struct fs *fs);
/* For when reports may have been lost. */
void watcher_lose_reports(struct fs *fs);
