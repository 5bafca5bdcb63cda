/* The files workload's --state: the shape of the trees, and how much of them is durable.
 * ninepin-verify-workloads(7) specifies the file.
 *
 * The functions that save take the state's lock, so any thread may call them. The rest is for the
 * main thread. The path is borrowed. Functions return 0 or a negative errno; for a file that is not
 * a sound state file of this workload, that is -EINVAL and `problem` says why. */
#pragma once

#include "client/verify/files/tree.h"

#include <pthread.h>

struct tree_state {
    const char *path; /* NULL if nothing is saved */
    struct tree tree;
    uint32_t name; /* the CRC32C of the job's */
    enum tree_stage stage;
    uint64_t synced[JOB_MAX_CLONES]; /* how many of each clone's files have durable contents */

    /* Private. */
    pthread_mutex_t lock;
    uint64_t next_save;
};

void tree_state_init(struct tree_state *state, const char *path);
int tree_state_parse(struct tree_state *state, const char *bytes, size_t length,
                     struct problem *problem);
int tree_state_load(struct tree_state *state, struct problem *problem);
/* Succeeds if saving would destroy nothing but an older state file of this workload. */
int tree_state_may_replace(const struct tree_state *state, struct problem *problem);

/* Sets the stage, and saves. */
int tree_state_enter(struct tree_state *state, enum tree_stage stage);
/* Sets a clone's count. Saves it `at_once`, or else if saving has taken under a fifth of the
 * time. */
int tree_state_note_synced(struct tree_state *state, unsigned clone, uint64_t count, bool at_once);
