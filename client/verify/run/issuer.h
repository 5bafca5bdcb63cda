/* Issues the blocks of a worker's passes: it takes them from access/pass.h, waits for their turn,
 * and keeps to the limits on their number and bytes. It also keeps the clock of the workload, which
 * starts again when ramp_time is up.
 *
 * An issuer belongs to its worker's thread, and borrows the worker. */
#pragma once

#include "client/verify/access/pass.h"
#include "client/verify/run/backlog.h"
#include "client/verify/run/pace.h"
#include "client/verify/run/trace.h"

/* All fields are private. */
struct issuer {
    struct worker *worker;
    struct pass pass;
    struct pace pace;
    struct backlog backlog;
    struct trace trace;
    bool avoids_overlap;
    bool ends_by_bytes; /* and not after `loops` passes */
    uint64_t bytes_left, blocks_left;
    uint64_t ramp_end; /* while queue.in_ramp */
    uint64_t busy;     /* the time in passes that have ended */

    /* Of the span that is being timed. */
    uint64_t began, counts[DIRECTIONS], read_back_time;
};

/* Starts the runtime. A failure counts as the worker's I/O error, and ends its workload. */
void issuer_open(struct issuer *issuer, struct worker *worker);
void issuer_close(struct issuer *issuer);

/* Whether the job wants another pass, and may make it. */
bool issuer_has_more(const struct issuer *issuer);
/* Issues the pass with the number worker->pass, and counts that up. Its last blocks may still be in
 * flight afterwards. With verify_only it reads what the pass would write. */
void issuer_run_pass(struct issuer *issuer);

/* The time between these two is charged to each direction in which data moved. The second waits
 * for all I/O. */
void issuer_begin_timing(struct issuer *issuer);
void issuer_end_timing(struct issuer *issuer);
