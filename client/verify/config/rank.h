/* This process's place among those that mpirun or srun started. The launcher's environment says all
 * that is needed, so no MPI library is linked. A rank is a plain value, for any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    RANK_MAX = 1 << 24
};

struct rank {
    bool present;
    uint64_t own;
    uint64_t count; /* 0 if not known */
    uint64_t files; /* the rank whose files this process works on */
};

/* The rank that the innermost launcher gave. A batch script has none. */
struct rank rank_from_environment(void);

/* `path`, with ".rankN" if there are ranks. The caller frees it. NULL if out of memory. */
char *rank_path(const struct rank *rank, uint64_t number, const char *path);
