/* What can be said of a file that was checked by its stamps alone, once all of a stage has been
 * read: whether it is the right file, and from the right run.
 *
 * For the main thread, while no worker runs. */
#pragma once

#include "client/verify/run/target_cursor.h"

/* For a TARGET_STAMPS among `all`. Logs what it finds, and adds to the target's bad ranges. */
void crosscheck_stamps(struct worker *worker, struct target *target, struct target_cursor all);
