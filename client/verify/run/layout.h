/* Gets a worker's files ready for its workload, untimed: their names, their space and their first
 * contents.
 *
 * For the thread that has the worker. */
#pragma once

#include "client/verify/run/worker.h"

/* Syncs the directories of new files, and does what the option fallocate asks for. */
void layout_reserve(struct worker *worker);
/* Writes and syncs generation 1 of every TARGET_OWN_WRITES. */
void layout_write(struct worker *worker);
/* After the workload: if it was cut short, takes back what layout_reserve added to a file's size
 * for speed alone. A later check without a state would report that part as zeros. */
void layout_trim(struct worker *worker);
