/* Goes through all that the kernel knows, after a time in which changes went unheard: has each
 * directory watched, and may announce that anything could have changed. */
#pragma once

#include "client/fs/events/state.h"

/* Starts afresh. To announce, it raises IN_ATTRIB on each directory once that is watched, and
 * IN_MODIFY on each open file. */
void sweep_start(struct replay *replay, bool announces);
/* Goes on as far as it can. The replay is woken when it can go further. */
void sweep_continue(struct replay *replay);
void sweep_stop(struct replay *replay);
