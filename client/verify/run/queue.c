#include "client/verify/run/queue.h"

#include "client/verify/base/mix.h"
#include "common/base.h"
#include "common/io_range.h"

#include <math.h>
#include <stdlib.h>

/* After submitting this much, collect finished I/O even if the queue is not full. If I/O ends
 * quickly, the same few buffers are then reused and stay in the CPU's cache, whatever the depth. */
#define POLL_BYTES (256 * KIB)
#define LONGEST_SLEEP (50 * MILLISECOND)

struct queue_request {
    struct engine_io io;
    struct queue_block block;
    struct pool_buffer *buffer; /* NULL unless it is in flight */
    uint64_t started;
    bool was_short;
};

int queue_init(struct queue *queue)
{
    unsigned depth = queue->engine->depth;

    queue->requests = calloc(depth, sizeof *queue->requests);
    queue->idle = calloc(depth, sizeof(struct queue_request *));
    if (!queue->requests || !queue->idle)
        return -ENOMEM;
    for (unsigned slot = 0; slot < depth; slot++) {
        queue->requests[slot].io.slot = slot;
        queue->idle[slot] = &queue->requests[slot];
    }
    return 0;
}

void queue_free(struct queue *queue)
{
    free(queue->requests);
    free(queue->idle);
    queue->requests = NULL;
    queue->idle = NULL;
}

static void count_io(struct queue *queue, const struct queue_request *request, uint64_t moved,
                     uint64_t now)
{
    struct stats *stats = queue->read_back_stats;
    size_t series = stats ? SERIES_READ_BACK : request->io.direction;
    uint64_t latency = now - request->started;

    if (!stats && !queue->stats)
        return;
    if (!stats)
        stats = &queue->stats[request->io.direction];
    stats_add(stats, moved, latency);
    stats->short_count += request->was_short;
    if (queue->timeline && !queue->in_ramp)
        timeline_add(queue->timeline, series, now, request->block.offset, moved, latency);
}

static void count_depth(struct queue *queue)
{
    unsigned level = 31 - (unsigned)__builtin_clz(queue->in_flight);

    if (queue->stats && !queue->read_back_stats)
        queue->depth_counts[MIN(level, QUEUE_DEPTH_LEVELS - 1)]++;
}

static void advance(struct queue *queue, struct queue_request *request, uint64_t now)
{
    struct engine_io *io = &request->io;
    int error = 0;

    if (io->result < 0) {
        error = (int)io->result;
    } else {
        enum io_progress progress =
            io_range_advance(&io->range, (size_t)io->result, io->direction == DIRECTION_WRITE);
        if (progress == IO_SHORT) {
            request->was_short = true;
            queue->engine->ops->submit(queue->engine, io);
            return;
        }
        if (progress == IO_STALLED)
            error = -EIO;
    }
    uint64_t moved = request->block.length - io->range.length;
    if (!error)
        count_io(queue, request, moved, now);
    queue->done(queue->context, &request->block, request->buffer->data, moved, error);
    pool_give_back(queue->pool, request->buffer);
    request->buffer = NULL;
    queue->idle[--queue->in_flight] = request;
}

static void reap(struct queue *queue, bool wait)
{
    struct engine_io *io = engine_reap(queue->engine, wait);
    uint64_t now = io ? clock_now() : 0;

    queue->unpolled_bytes = 0;
    queue->unstarted = 0;
    for (struct engine_io *next; io; io = next) {
        next = io->next;
        advance(queue, CONTAINER_OF(io, struct queue_request, io), now);
    }
}

void queue_drain(struct queue *queue)
{
    while (queue->in_flight > 0)
        reap(queue, true);
}

void queue_resume(struct queue *queue)
{
    queue->now = clock_now();
    for (size_t i = 0; i < DIRECTIONS; i++)
        queue->due[i] = MAX(queue->due[i], queue->now);
}

static bool await_time(struct queue *queue, uint64_t due, uint64_t deadline)
{
    while ((queue->now = clock_now()) < due) {
        if (queue->now >= deadline || *queue->interrupted)
            return false;
        /* Sleeping with I/O in flight would add to its measured latency. */
        if (queue->in_flight > 0) {
            reap(queue, queue->job->pace.submission == JOB_INLINE);
        } else {
            long duration = (long)MIN(MIN(due, deadline) - queue->now, LONGEST_SLEEP);
            nanosleep(&(struct timespec){.tv_nsec = duration}, NULL);
        }
    }
    return true;
}

static bool is_time_to_poll(const struct queue *queue)
{
    /* Polling would start a batch before it is full. */
    if (queue->batch && queue->unstarted > 0)
        return false;
    return queue->unpolled_bytes >= POLL_BYTES || queue->job->batch_complete_min == 0;
}

bool queue_await_room(struct queue *queue, enum direction direction, uint64_t deadline)
{
    if (queue->in_flight == queue->engine->depth) {
        unsigned depth = queue->engine->depth;
        uint64_t least = MIN(MAX(queue->job->batch_complete_min, 1), depth);
        do
            reap(queue, queue->job->batch_complete_min > 0);
        while (queue->in_flight > MIN(queue->job->depth_low, depth - least));
    } else if (is_time_to_poll(queue)) {
        reap(queue, false);
    }
    if (!queue->stats || !queue->job->rate[direction])
        return true;
    return await_time(queue, queue->due[direction], deadline);
}

static bool overlaps(const struct queue_block *one, const struct queue_block *other)
{
    return one->target == other->target && one->offset < other->offset + other->length &&
           other->offset < one->offset + one->length;
}

void queue_await_clear(struct queue *queue, const struct queue_block *block)
{
    for (unsigned slot = 0; slot < queue->engine->depth; slot++) {
        const struct queue_request *request = &queue->requests[slot];
        while (request->buffer && overlaps(&request->block, block))
            reap(queue, true);
    }
}

enum direction queue_last_due(const struct queue *queue)
{
    enum direction last =
        queue->due[DIRECTION_READ] > queue->due[DIRECTION_WRITE] ? DIRECTION_READ : DIRECTION_WRITE;

    return queue->due[last] > queue->now ? last : DIRECTIONS;
}

/* The time that a block takes at a rate. In a Poisson process that is only the mean, and the times
 * have an exponential distribution. */
static uint64_t spacing(struct queue *queue, uint64_t length, uint64_t rate)
{
    uint64_t mean = length * SECOND / rate;

    if (queue->job->pace.process == JOB_EVENLY)
        return mean;
    queue->random = mix(queue->random, 0);
    return (uint64_t)fmin(-log1p(-mix_fraction(queue->random)) * (double)mean, 0x1p62);
}

void queue_submit(struct queue *queue, const struct queue_block *block)
{
    struct queue_request *request = queue->idle[queue->in_flight++];
    struct engine_io *io = &request->io;
    uint64_t rate = queue->stats ? queue->job->rate[block->direction] : 0;

    request->block = *block;
    request->was_short = false;
    count_depth(queue);
    if (block->direction == DIRECTION_WRITE) {
        struct stamp stamp = block->target->stamp;
        stamp.offset = block->offset;
        stamp.generation = block->generation;
        /* Intervals too short to check would only make the filling slow. */
        if (stamp.format == STAMP_FORMAT_2 && stamp.interval < STAMP_MIN_INTERVAL)
            stamp.interval = (uint32_t)block->length;
        request->buffer = pool_take_for_write(queue->pool, &stamp, (size_t)block->length);
    } else {
        request->buffer = pool_take_for_read(queue->pool, (size_t)block->length);
    }
    io->file = &block->target->file;
    io->direction = block->direction;
    io->range = (struct io_range){block->offset, request->buffer->data, (size_t)block->length};
    if (rate)
        queue->due[block->direction] += spacing(queue, block->length, rate);
    queue->unpolled_bytes += block->length;
    request->started = queue->now = clock_now();
    /* A file that has vanished reads as empty. */
    if (block->target->open)
        queue->engine->ops->submit(queue->engine, io);
    else
        engine_complete(queue->engine, io, 0);
    if (queue->engine->ops->start && ++queue->unstarted == queue->batch) {
        queue->engine->ops->start(queue->engine);
        queue->unstarted = 0;
    }
}
