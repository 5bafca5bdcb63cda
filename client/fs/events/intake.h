/* Turns change reports into queued events, and finds out which files those are about. */
#pragma once

#include "client/fs/core/fs.h"

/* Also applies the report to the cache. `arrival` is the second half of a rename, or NULL. */
void intake_report(struct fs *fs, struct p9_change *report, struct p9_change *arrival,
                   uint64_t now);
