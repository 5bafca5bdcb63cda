#include "client/verify/run/workload.h"

#include "client/verify/config/job_option.h"
#include "client/verify/run/completion.h"
#include "client/verify/run/issuer.h"
#include "client/verify/run/layout.h"
#include "client/verify/run/readback.h"
#include "client/verify/run/worker_setup.h"
#include "common/base.h"

#include <fcntl.h>

void workload_lay_out(struct worker *worker)
{
    const struct job *job = &worker->job;

    worker->queue.done = completion_of_block;
    worker->queue.context = worker;
    worker->deadline = UINT64_MAX;
    layout_reserve(worker);
    /* With --fio, a mixed job writes only what it was told to, and prefill.h has done the rest. */
    if ((job->rw & JOB_READS) && job->engine != JOB_NULL && !(job->fio && job_writes(job)))
        layout_write(worker);
}

/* Whether the page cache is dropped before each pass. */
static bool invalidates(const struct job *job)
{
    return job->invalidate &&
           ((job->rw & JOB_READS) || job->fio || job_option_given(job, "invalidate"));
}

/* It is only a hint, so a refusal is no error. */
static void advise(const struct worker *worker)
{
    const struct job *job = &worker->job;
    bool random =
        job->advice == JOB_ADVISE_BY_RW ? job->rw & JOB_RANDOM : job->advice == JOB_ADVISE_RANDOM;

    if (job->advice == JOB_ADVISE_NOTHING || job->engine == JOB_NULL || worker->context->server)
        return;
    for (size_t i = 0; i < worker->target_count; i++) {
        if (worker->targets[i].open)
            posix_fadvise(worker->targets[i].file.handle, 0, 0,
                          random ? POSIX_FADV_RANDOM : POSIX_FADV_SEQUENTIAL);
    }
}

/* The generation overwrites entries of the generation map, so first record whether they were
 * durable or had failed. */
static void begin_generation(struct worker *worker)
{
    if (worker->generation > 0)
        completion_update_state(worker, worker->failures_unrecorded);
    worker->generation++;
}

static void rewrite_target(struct worker *worker, struct target *target)
{
    struct queue_block block = {target, DIRECTION_WRITE, target->stamp.offset, 0,
                                worker->generation};
    uint64_t interval = target->stamp.interval, end = target_end(target);

    for (; block.offset < end && worker_may_read(worker);
         block.offset += MAX(block.length, interval)) {
        for (block.length = 0; block.length < MIN(worker->job.block_max, end - block.offset) &&
                               target_can_check(target, block.offset + block.length);)
            block.length += interval;
        if (block.length > 0 && queue_await_room(&worker->queue, DIRECTION_WRITE, UINT64_MAX))
            queue_submit(&worker->queue, &block);
        worker->laid_out_bytes += block.length;
    }
}

/* If passes leave some intervals out, now and then an untimed generation rewrites all that has been
 * written: see generation_map.h. */
static void refresh_if_due(struct worker *worker)
{
    const struct job *job = &worker->job;

    if ((worker->generation + 1) % GENERATION_MAP_REFRESH != 0 || !job_writes(job) ||
        !job_is_tracked(job) || (job_tiles(job) && !job_mixes(job)))
        return;
    begin_generation(worker);
    worker->queue.stats = NULL;
    for (size_t i = 0; i < worker->target_count; i++)
        rewrite_target(worker, &worker->targets[i]);
    queue_drain(&worker->queue);
    worker->queue.stats = worker->stats;
}

static void run_pass(struct worker *worker, struct issuer *issuer)
{
    const struct job *job = &worker->job;

    if (worker->pass > 0 && invalidates(job) && !job->direct)
        readback_drop_caches(worker);
    if (job_writes(job) && job->read_percent < 100)
        begin_generation(worker);
    issuer_run_pass(issuer);
}

static void end_sync(struct worker *worker)
{
    uint64_t started = clock_now();

    completion_sync(worker);
    worker->stats[DIRECTION_WRITE].elapsed += clock_now() - started;
}

static void read_all_back(struct worker *worker, struct issuer *issuer)
{
    issuer_begin_timing(issuer);
    readback_all(worker);
    issuer_end_timing(issuer);
}

static void check_pass(struct worker *worker, struct issuer *issuer)
{
    /* The sync reports a deferred write error as an I/O error, which the check would take for bad
     * data. It also lets the page cache be dropped. */
    if (worker->job.end_fsync)
        end_sync(worker);
    else
        completion_sync(worker);
    readback_drop_caches(worker);
    read_all_back(worker, issuer);
}

static void run_passes(struct worker *worker, struct issuer *issuer)
{
    const struct job *job = &worker->job;
    /* With nothing to do between its passes, a job keeps its queue full from one to the next. */
    bool runs_on = !job_is_tracked(job) && !job->fsync_on_close;

    while (issuer_has_more(issuer)) {
        refresh_if_due(worker);
        issuer_begin_timing(issuer);
        do
            run_pass(worker, issuer);
        while (runs_on && issuer_has_more(issuer));
        issuer_end_timing(issuer);
        if (job->fsync_on_close && job_writes(job))
            end_sync(worker);
        if (job_checks_whole_passes(job) && worker_may_read(worker))
            check_pass(worker, issuer);
        if (worker_has_bad_ranges(worker) && !(job->tolerated & JOB_BAD_DATA))
            break;
    }
    if (job->end_fsync && job_writes(job))
        end_sync(worker);
}

/* Without records, only going through the job's passes again tells which blocks it wrote. */
static bool must_replay(const struct worker *worker)
{
    return job_leaves_gaps(&worker->job) && worker->targets->basis == TARGET_STAMPS;
}

static void run_job(struct worker *worker)
{
    const struct job *job = &worker->job;
    struct issuer issuer;

    if (invalidates(job) || job->verify_only)
        readback_drop_caches(worker);
    advise(worker);
    readback_identify(worker);
    worker->queue.stats = worker->stats;
    issuer_open(&issuer, worker);
    if (job->verify_only && !must_replay(worker))
        read_all_back(worker, &issuer);
    else
        run_passes(worker, &issuer);
    issuer_close(&issuer);
    layout_trim(worker);
}

void workload_run(struct worker *worker)
{
    if (!worker->job.create_only)
        run_job(worker);
    worker_finish(worker);
}
