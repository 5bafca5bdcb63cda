/* Fetches the attributes of an event's subject, where a replay must not go by old ones. */
#pragma once

#include "client/fs/events/state.h"

/* Starts the probe that the event needs, if any, unless many are under way. */
void probe_early(struct replay *replay, struct queued_event *event);
/* Returns whether the event can be replayed now. If not, the probe's end wakes the replay. */
bool probe_is_done(struct replay *replay, struct queued_event *event);
