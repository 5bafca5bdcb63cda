/* write_iolog: a line for each block and sync of the workload, in version 3 of fio's trace format,
 * which fio can replay.
 *
 * A trace belongs to its worker's thread. A failure counts as the worker's I/O error. */
#pragma once

#include "client/verify/run/worker.h"

struct trace {
    FILE *output; /* NULL if the job keeps no log */
    uint64_t began;
};

/* Ends the workload if the log cannot be made. */
void trace_open(struct trace *trace, struct worker *worker);
/* `action` is read, write, sync or datasync. */
void trace_add(const struct trace *trace, const char *action, const struct target *target,
               uint64_t offset, uint64_t length);
void trace_close(struct trace *trace, struct worker *worker);
