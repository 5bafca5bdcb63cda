/* The results of one thread of a workload that is made of named phases, as the files and coherence
 * workloads are: each phase's statistics, the faults that were found, and the calls that failed.
 *
 * A tally belongs to one thread at a time. It borrows its job, its names and the set of
 * timelines. Times are those of clock_now(). */
#pragma once

#include "client/verify/measure/timeline.h"
#include "common/log.h"

#include <jansson.h>

enum {
    TALLY_MAX_LISTED = 4096
};

struct tally {
    const struct job *job;
    size_t phase; /* the index of the name that operations and faults now go under */
    uint64_t phase_began;
    uint64_t first_starts[WINDOW_MAX_SERIES]; /* of each phase, in microseconds since 1970 */
    uint64_t checked_files, unchecked_files, checked_bytes;
    uint64_t fault_count, error_count;
    int first_error; /* a positive errno */

    struct stats *stats; /* for each phase */
    struct timeline *timeline;
    json_t *faults; /* by kind and file, so that each is listed once */
    struct log_limit log_limit;
};

/* `phases` ends with NULL. Returns 0 or -ENOMEM; call tally_free either way. */
int tally_init(struct tally *tally, const struct job *job, const char *const phases[],
               struct timeline_set *timelines);
void tally_free(struct tally *tally);

/* Operations and faults go under this phase from now on. A phase may be begun many times. */
void tally_begin_phase(struct tally *tally, size_t phase);
/* Adds the time since then to the phase's. */
void tally_end_phase(struct tally *tally);

/* Counts an operation that began then and has just succeeded. Returns the time now. */
uint64_t tally_count(struct tally *tally, uint64_t began, uint64_t bytes);
/* Lists bad data. */
void tally_fault(struct tally *tally, const char *path, const char *kind, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Logs and counts an I/O error. `cause` is NULL if the negative errno says it all. */
void tally_fail(struct tally *tally, const char *what, const char *path, int error,
                const char *cause);

/* The exit code by this tally alone. `interrupted` is the number of a signal, or 0. */
int tally_status(const struct tally *tally, int interrupted);
/* A job for the report, or NULL if out of memory. Takes `options`. The phases from `first_delay` on
 * are given apart, as "delays". */
json_t *tally_to_json(const struct tally *tally, json_t *options, size_t first_delay);
