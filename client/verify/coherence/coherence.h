/* --workload coherence: in a directory of its own, it changes files through --directory and looks
 * at them through --peer, and the other way round, for some rounds.
 *
 * For the main thread. The arguments are borrowed for the call. */
#pragma once

#include "client/verify/config/command.h"
#include "client/verify/measure/timeline.h"
#include "client/verify/report/output.h"

/* The command has one job. */
struct outcome coherence_run(const struct command *command, struct timeline_set *timelines);
