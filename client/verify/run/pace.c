#include "client/verify/run/pace.h"

#include "client/verify/run/peers.h"
#include "common/base.h"

#include <inttypes.h>
#include <sched.h>

#define LONGEST_WAIT (50 * MILLISECOND)
#define SETTLING_TIME (2 * SECOND) /* as in fio, the least rates do not hold before this */

static void rest(struct worker *worker, uint64_t duration)
{
    /* Resting with I/O in flight would add to its measured latency. */
    queue_drain(&worker->queue);
    nanosleep(&(struct timespec){.tv_nsec = (long)MIN(duration, LONGEST_WAIT)}, NULL);
    worker->queue.now = clock_now();
}

bool pace_await(const struct pace *pace, struct worker *worker, enum direction direction)
{
    struct queue *queue = &worker->queue;

    if (queue->now < pace->thinking_until) {
        rest(worker, pace->thinking_until - queue->now);
        return false;
    }
    if (!worker->job.peers.flow || !peers_is_ahead(worker))
        return queue_await_room(queue, direction, MIN(worker->deadline, queue->now + LONGEST_WAIT));
    if (worker->job.peers.flow_sleep) {
        rest(worker, worker->job.peers.flow_sleep);
    } else {
        sched_yield();
        queue->now = clock_now();
    }
    return false;
}

/* fio gives up the mix rather than wait for one direction's rate. A tracked job does not, since
 * verify_only must be able to tell which blocks it wrote. */
enum direction pace_held_direction(const struct worker *worker)
{
    const struct job *job = &worker->job;

    if (job_is_tracked(job) || !(job->rate[DIRECTION_READ] || job->rate[DIRECTION_WRITE]))
        return DIRECTIONS;
    return queue_last_due(&worker->queue);
}

static void require_rate(struct worker *worker, const char *option, uint64_t least, uint64_t count,
                         uint64_t duration)
{
    double rate = (double)count * SECOND / (double)duration;

    if (rate >= (double)least)
        return;
    log_line("job %s: %s=%" PRIu64 " was not met: it got %.0f a second", worker->job.name, option,
             least, rate);
    if (worker->error_count++ == 0)
        worker->first_error = EIO;
    worker->workload_ended = true;
}

static void end_cycle(struct pace *pace, struct worker *worker, uint64_t busy)
{
    const struct job *job = &worker->job;
    const bool moves[] = {job->read_percent > 0, job->read_percent < 100};

    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (moves[i] && pace->cycle_began >= SETTLING_TIME) {
            uint64_t duration = busy - pace->cycle_began;
            require_rate(worker, "rate_min", job->pace.least_rate[i], pace->bytes[i], duration);
            require_rate(worker, "rate_iops_min", job->pace.least_iops[i], pace->blocks[i],
                         duration);
        }
        pace->bytes[i] = pace->blocks[i] = 0;
    }
    pace->cycle_began = busy;
}

void pace_count(struct pace *pace, struct worker *worker, const struct queue_block *block,
                uint64_t busy)
{
    const struct job_pace *options = &worker->job.pace;

    if (worker->job.peers.flow)
        worker->flow_blocks++;
    pace->bytes[block->direction] += block->length;
    pace->blocks[block->direction]++;
    if (busy >= pace->cycle_began + options->cycle_ms * MILLISECOND)
        end_cycle(pace, worker, busy);
    if (options->think && ++pace->blocks_since_thought == options->think_blocks) {
        queue_drain(&worker->queue);
        pace->blocks_since_thought = 0;
        pace->thinking_until = clock_now() + options->think;
    }
}
