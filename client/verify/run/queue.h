/* Keeps a worker's I/O in flight: enforces depth and rate, takes and stamps the buffers, continues
 * after a short count, and measures latency.
 *
 * A queue belongs to its worker's thread, and borrows everything in its public fields. */
#pragma once

#include "client/verify/check/target.h"
#include "client/verify/engine/pool.h"
#include "client/verify/measure/timeline.h"

/* The series of a worker's timeline, beside the directions. */
enum {
    SERIES_SYNC = DIRECTIONS,
    SERIES_READ_BACK,
};

enum {
    QUEUE_DEPTH_LEVELS = 7
};

struct queue_block {
    struct target *target;
    enum direction direction;
    uint64_t offset, length;
    uint64_t generation; /* of a write */
};

/* `moved` is below the block's length only with an error, or for a read at the end of the file.
 * `block` and `data` are borrowed for the call, which must not call any queue function. */
typedef void queue_done_fn(void *context, const struct queue_block *block, const uint8_t *data,
                           uint64_t moved, int error);

struct queue_request;

struct queue {
    struct engine *engine;
    struct pool *pool;
    const struct job *job;
    const atomic_int *interrupted;
    queue_done_fn *done;
    void *context;
    struct stats *stats; /* for each direction; NULL for I/O that is neither counted nor paced */
    struct timeline *timeline;     /* hears of all I/O that is counted */
    bool in_ramp;                  /* the timeline hears of nothing yet */
    struct stats *read_back_stats; /* unless NULL, I/O is counted here instead, and still paced */
    uint64_t batch; /* start so many submissions at a time; 0 for when next polling */

    uint64_t random; /* the state of the random numbers for rate_process=poisson */

    uint64_t now; /* as of the last submission */
    /* Counted submissions by the depth that they made: 1, 2 to 3, 4 to 7 and so on. */
    uint64_t depth_counts[QUEUE_DEPTH_LEVELS];

    /* Private. */
    struct queue_request *requests, **idle;
    unsigned in_flight;
    unsigned unstarted; /* submissions that the engine may still be holding back */
    uint64_t unpolled_bytes;
    uint64_t due[DIRECTIONS]; /* when the rate allows the next block */
};

/* Call once the public fields are set. Returns 0 or -ENOMEM. */
int queue_init(struct queue *queue);
void queue_free(struct queue *queue);

/* Forgets the time that passed without I/O, which would otherwise be made up for in a burst. */
void queue_resume(struct queue *queue);
/* Waits until the depth and the rate allow another block, but for the rate no longer than until
 * `deadline` or an interrupt. Returns whether they do. */
bool queue_await_room(struct queue *queue, enum direction direction, uint64_t deadline);
/* Waits until no I/O in flight overlaps the block. */
void queue_await_clear(struct queue *queue, const struct queue_block *block);
/* The direction that the rates hold back for longest, or DIRECTIONS if they hold back neither. */
enum direction queue_last_due(const struct queue *queue);
void queue_submit(struct queue *queue, const struct queue_block *block);
void queue_drain(struct queue *queue);
