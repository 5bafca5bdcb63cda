/* What one thread's operations did over time: samples of their rate and, where they are asked for,
 * fio's logs, histories for --plot and running totals for --status-interval. Operations come in
 * named series, such as a job's reads or one phase of a workload.
 *
 * The main thread makes timelines and reads them when their jobs have ended. In between, one thread
 * at a time adds to each. Any thread may read the set's list under the set's lock, and a timeline's
 * totals under its own. Times are those of clock_now(). */
#pragma once

#include "client/verify/measure/history.h"
#include "client/verify/measure/iolog.h"
#include "client/verify/measure/window.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/resource.h>

enum timeline_mark {
    TIMELINE_IO_ERROR,
    TIMELINE_BAD_DATA,
    TIMELINE_MARKS
};

/* The job that a timeline is of. Its pointers are borrowed until the set is freed. */
struct timeline_label {
    const char *job;
    unsigned group;
    bool group_reporting;
    bool phased;               /* the series are phases, and not directions of I/O */
    const char *const *series; /* their names: at most WINDOW_MAX_SERIES, and then NULL */
};

struct timeline_totals {
    struct stats stats;   /* without `elapsed` */
    uint64_t first, last; /* when the first operation began, and when the last ended */
};

struct timeline_series {
    struct rate_samples kibibytes, operations; /* a second */
    struct history *history;                   /* NULL unless the set keeps histories */
    struct timeline_totals *totals;            /* NULL unless the set keeps totals */
};

struct timeline {
    struct timeline_set *set;
    struct timeline_label label;
    struct timeline_series series[WINDOW_MAX_SERIES];
    size_t series_count;
    _Atomic uint64_t mark_counts[TIMELINE_MARKS];
    struct history *mark_histories[TIMELINE_MARKS]; /* NULL unless the set keeps histories */
    struct iolog *log; /* optional and owned; it gets the series that are an enum direction */

    _Atomic uint64_t began, ended; /* 0 until then */
    uint64_t began_since_1970;     /* in milliseconds */
    struct rusage usage_before, usage_after;

    pthread_mutex_t totals_lock;
    struct window window;
    STAILQ_ENTRY(timeline) link;
};

struct timeline_set {
    bool keeps_histories, keeps_totals;
    _Atomic uint64_t origin; /* when the first timeline began */
    pthread_mutex_t lock;
    STAILQ_HEAD(, timeline) timelines;
};

void timeline_set_init(struct timeline_set *set, bool keeps_histories, bool keeps_totals);
void timeline_set_free(struct timeline_set *set);

/* The set owns the timeline. NULL if out of memory. */
struct timeline *timeline_new(struct timeline_set *set, const struct timeline_label *label);

/* Comes before the first operation. Calling it again forgets the rate's samples and the totals so
 * far. The use of the CPU is that of the thread which calls this and timeline_end. */
void timeline_begin(struct timeline *timeline);
/* Adds an operation that succeeded, and ended at `now`. */
void timeline_add(struct timeline *timeline, size_t series, uint64_t now, uint64_t offset,
                  uint64_t bytes, uint64_t latency);
/* Notes that something has just gone wrong. Accepts NULL, and may come before timeline_begin. */
void timeline_mark(struct timeline *timeline, enum timeline_mark mark);
/* Closes the log. Returns 0, or logs why that is incomplete and returns a negative errno. */
int timeline_end(struct timeline *timeline);
