/* --workload files: each clone makes a tree of small files and takes it through the phases, all
 * clones in step. With --verify_only it checks the trees that a state file describes.
 *
 * For the main thread. The arguments are borrowed for the call. */
#pragma once

#include "client/verify/config/command.h"
#include "client/verify/measure/timeline.h"
#include "client/verify/report/output.h"

/* The command has one job. `state_path` may be NULL. */
struct outcome files_run(const struct command *command, struct timeline_set *timelines,
                         const char *state_path);
