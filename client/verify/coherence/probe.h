/* What the checks of the coherence workload share: the two ways to one directory, the file that is
 * being tried and what it should hold, and the steps that most checks take.
 *
 * A step returns whether all went well. If not, it has put an I/O error or a fault in the tally, or
 * the run was interrupted. A probe belongs to the workload's thread. */
#pragma once

#include "client/verify/report/tally.h"

#include <limits.h>

enum {
    PROBE_MAX_FILE = 2 * 1024 * 1024,
    PROBE_NAME_SIZE = 32,
};

/* One way to the directory that the workload has made. */
struct side {
    char path[PATH_MAX];
    int directory;
};

struct contents {
    size_t length;
    uint8_t data[PROBE_MAX_FILE + 1];
};

struct probe {
    const struct side *writer, *reader;
    bool large;        /* for close_to_open.h: whether the file is one that takes several reads */
    uint64_t patience; /* how long anything is waited for, in nanoseconds */
    const atomic_int *interrupted;
    struct tally tally;

    uint64_t run, seed;
    uint64_t draws; /* of random numbers */
    uint32_t versions, files;

    char name[PROBE_NAME_SIZE];       /* of the file that is being tried */
    char other_name[PROBE_NAME_SIZE]; /* for a rename; nothing has it at first */
    struct contents expected, previous, found;
};

/* A random number from `least` to `most`. */
size_t probe_draw(struct probe *probe, size_t least, size_t most);
/* Copies `expected` to `previous`, before a change to it. */
void probe_remember(struct probe *probe);
/* Changes a range of `expected` to bytes that nothing has had before, and extends it if need be.
 * Calls probe_remember first. Returns where the range starts. */
const uint8_t *probe_renew(struct probe *probe, size_t offset, size_t length);

/* Takes 0 or a negative errno, from doing `what` to the file through one side. */
bool probe_succeeded(struct probe *probe, const struct side *side, const char *what, int error);
/* The same for the result of a system call that sets errno. */
bool probe_call(struct probe *probe, const struct side *side, const char *what, long result);
/* Lists a fault that showed through one side. Returns false. */
bool probe_fault(struct probe *probe, const struct side *side, const char *kind,
                 const char *detail);

/* Returns a descriptor, or -1 if the step failed. */
int probe_open(struct probe *probe, const struct side *side, const char *name, int flags);
/* Accepts -1. */
bool probe_close(struct probe *probe, const struct side *side, int fd);
/* Opens a name with `flags`, writes a range of `expected` and closes. */
bool probe_write(struct probe *probe, const struct side *side, const char *name, int flags,
                 size_t offset, size_t length);

/* Reads all of the file into `found`, from a descriptor or by a new open. */
bool probe_read_from(struct probe *probe, const struct side *side, int fd);
bool probe_read(struct probe *probe, const struct side *side);
/* Compares `found` with `expected`. A difference is of that kind or, for NULL, stale or corrupt.
 * `after` says what came before, as in "after a truncation". */
bool probe_compare(struct probe *probe, const struct side *side, const char *kind,
                   const char *after);

/* Returns 1 if it is so, 0 if not yet, or a negative errno. */
typedef int probe_condition_fn(const void *context);
/* Asks until it is so: returns 0 then, -ETIME after `patience`, -EINTR after an interrupt, or the
 * condition's error. It changes nothing in the probe, so a second thread may call it too. */
int probe_await(const struct probe *probe, uint64_t patience, probe_condition_fn *condition,
                const void *context);
/* Takes the result of probe_await. -ETIME is a fault of that kind: "`what` after 60 s". */
bool probe_awaited(struct probe *probe, const struct side *side, int result, const char *kind,
                   const char *what);
/* The answer of a probe_condition_fn as to whether a name is there. */
int probe_exists(int directory, const char *name);

/* Chooses new names, makes the file through the writer with so many bytes, and reads it through the
 * reader, which then has it in its cache. */
bool probe_start_file(struct probe *probe, size_t length);
/* Removes whichever of the two names there are. */
void probe_end_file(struct probe *probe);
