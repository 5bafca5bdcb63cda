/* What follows from a command's result: the event is done, is tried again, or is given up.
 *
 * Before another try, the agent revalidates the path, or moves an obstacle aside (see answers.c).
 * When an event is given up, its directories get IN_ATTRIB. Errors here are positive errnos. */
#pragma once

#include "client/fs/events/state.h"

/* For replay->current, which it may free, and whose script must not have been ended yet. */
void outcome_take(struct replay *replay, uint32_t steps_left, int error);
/* For the first event, which it may free. */
void outcome_give_up(struct replay *replay, struct queued_event *event, int error);
/* Forgets what was to come before the next try. */
void outcome_forget(struct replay *replay);
