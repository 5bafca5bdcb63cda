/* The trees of one run of the files workload, a walker for each, and their state.
 *
 * For the main thread. A forest owns its walkers, and borrows the command and the timelines. */
#pragma once

#include "client/verify/config/command.h"
#include "client/verify/files/walker.h"

struct forest {
    const struct job *job;
    struct tree_state state; /* whose `tree` is the shape of all, also without a state file */
    struct walker *walkers;
    size_t count;
    atomic_int interrupted; /* the number of the signal, or 0 */
};

/* Takes the shape from the job or, with verify_only, from the state file, and connects the walkers.
 * It changes nothing on the storage, and refuses a tree that is there already. Returns
 * EXIT_SUCCESS, or logs why not. Call forest_free either way. */
int forest_open(struct forest *forest, const struct command *command,
                struct timeline_set *timelines, const char *const phases[], const char *state_path);
void forest_free(struct forest *forest);
