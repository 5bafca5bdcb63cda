#include "client/verify/stage/run.h"

#include "client/verify/check/placement.h"
#include "client/verify/run/records.h"
#include "client/verify/run/worker_setup.h"
#include "client/verify/run/worker_timeline.h"
#include "client/verify/stage/crosscheck.h"
#include "client/verify/stage/guard.h"
#include "client/verify/stage/threads.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_WORKERS = 4096,
    MAX_TARGETS = 16384,
};

static int create_workers(struct run *run, const struct job *jobs, size_t count)
{
    uint64_t workers = 0, targets = 0;
    unsigned stage = 0, group = 0;

    for (size_t i = 0; i < count; i++) {
        workers += jobs[i].clones;
        targets += jobs[i].clones * target_count(&jobs[i]);
    }
    if (workers == 0 || workers > MAX_WORKERS || targets > MAX_TARGETS) {
        log_line("the limits are %d jobs and %d files in all: lower numjobs or nrfiles",
                 MAX_WORKERS, MAX_TARGETS);
        return EXIT_USAGE;
    }
    run->workers = calloc((size_t)workers, sizeof *run->workers);
    if (!run->workers) {
        log_line("no memory for %" PRIu64 " jobs", workers);
        return EXIT_IO_ERROR;
    }
    for (size_t i = 0; i < count; i++) {
        stage += i > 0 && jobs[i].stonewall;
        group += i > 0 && (jobs[i].stonewall || jobs[i].new_group);
        for (unsigned clone = 0; clone < jobs[i].clones; clone++) {
            struct worker *worker = &run->workers[run->worker_count++];
            worker->context = &run->context;
            worker->job = jobs[i];
            worker->section = i;
            worker->clone = clone;
            worker->stage = stage;
            worker->group = group;
        }
    }
    run->context.keeps_records = stage > 0;
    return EXIT_SUCCESS;
}

/* Two jobs on the same bytes would each take the other's work for damage. */
static bool would_clash(const struct job *one, const struct job *other)
{
    return (job_writes(one) || job_writes(other)) && (job_is_tracked(one) || job_is_tracked(other));
}

static int refuse_overlaps(struct target_cursor cursor)
{
    while (next_target(&cursor)) {
        const struct target *one = cursor.target;
        if (cursor.worker->job.engine == JOB_NULL)
            continue;
        for (struct target_cursor rest = cursor; next_target(&rest);) {
            const struct target *other = rest.target;
            if (!same_file(one, other) || one->stamp.offset >= target_end(other) ||
                other->stamp.offset >= target_end(one) ||
                !would_clash(&cursor.worker->job, &rest.worker->job))
                continue;
            log_line("jobs %s and %s overlap in %s: give each its own filename or offset (clones: "
                     "offset_increment), or put stonewall in the second",
                     cursor.worker->job.name, rest.worker->job.name, one->path);
            return EXIT_USAGE;
        }
    }
    return EXIT_SUCCESS;
}

/* Only for the jobs that may set a file's size, since it compares every target with every other. */
static void mark_shared(const struct target_cursor all)
{
    for (struct target_cursor cursor = all; next_target(&cursor);) {
        struct target *target = cursor.target;
        if (!cursor.worker->job.direct && cursor.worker->job.fallocate != JOB_FALLOCATE_TRUNCATE)
            continue;
        for (struct target_cursor others = all; next_target(&others);) {
            const struct target *other = others.target;
            if (other == target || !same_file(target, other))
                continue;
            target->shared |= target_end(other) > target->stamp.offset;
            target->outreached |= target_end(other) > target_end(target);
        }
    }
}

/* Whether a reader's range goes beyond what another job is about to put into an empty file. */
static bool is_left_out(const struct target *reader, struct target_cursor others)
{
    bool shared = false;

    while (next_target(&others)) {
        const struct target *other = others.target;
        if (other->basis != TARGET_OWN_WRITES || !same_file(reader, other))
            continue;
        if (other->stamp.offset <= reader->stamp.offset && target_end(reader) <= target_end(other))
            return false;
        shared = true;
    }
    return shared;
}

/* Only the job that creates a file lays it out, and only its own range. A job that reads another
 * range of it would report that as missing data. */
static int refuse_gaps(const struct target_cursor all)
{
    for (struct target_cursor cursor = all; next_target(&cursor);) {
        const struct target *target = cursor.target;
        if (target->basis != TARGET_STAMPS || target->file.size > 0 ||
            cursor.worker->job.verify_only || cursor.worker->job.engine == JOB_NULL ||
            !is_left_out(target, all))
            continue;
        log_line("job %s would read a part of %s that nothing has written: write it in an earlier "
                 "job, with stonewall after that",
                 cursor.worker->job.name, target->path);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

/* A crash may come before one job has synced anything, and that is no fault while others have. */
static bool checked_nothing(const struct worker *worker)
{
    const struct worker_context *context = worker->context;

    return job_checks(&worker->job) && worker->verifier.checked_bytes == 0 &&
           !(context->loaded_from && context->checked_any);
}

/* Makes the checks across targets, and logs a summary of what went wrong. */
static void conclude_stage(const struct target_cursor all)
{
    for (struct target_cursor cursor = all; next_target(&cursor);) {
        struct bad_ranges *bad_ranges = &cursor.target->bad_ranges;
        cursor.worker->context->checked_any |= cursor.worker->verifier.checked_bytes > 0;
        if (cursor.target->basis == TARGET_STAMPS)
            crosscheck_stamps(cursor.worker, cursor.target, all);
        bad_ranges_sort(bad_ranges);
        if (bad_ranges->count > 0)
            log_line("bad data in %s, first at offset %" PRIu64 " (%s)", cursor.target->path,
                     bad_ranges->items[0].offset, damage_kind_name(bad_ranges->items[0].kind));
    }
    for (const struct worker *worker = all.worker; worker < all.end; worker++) {
        if (worker->bad_memory)
            log_line("job %s: a write buffer lost its pattern: the fault is in this machine's "
                     "memory, or in a driver that writes to it, and not in the storage",
                     worker->job.name);
        if (checked_nothing(worker) && !worker->mismatched && !worker->error_count &&
            !worker->context->interrupted)
            log_line("job %s checked nothing: %s", worker->job.name,
                     worker->context->loaded_from ? "no data was recorded as synced, or found"
                                                  : "there is no data in its range");
    }
}

/* Whether any file of a job was there, with data in it, before this stage made any. */
static bool finds_data(struct target_cursor cursor, size_t section)
{
    while (next_target(&cursor)) {
        if (cursor.worker->section == section && cursor.target->file.size > 0)
            return true;
    }
    return false;
}

static int prepare_workers(const struct target_cursor all)
{
    int status = EXIT_SUCCESS;

    for (struct worker *worker = all.worker; worker < all.end && !status; worker++) {
        status = worker_open(worker);
        if (worker->clone + 1 < worker->job.clones)
            continue;
        bool found = finds_data(all, worker->section);
        for (struct worker *clone = worker - worker->clone; clone <= worker; clone++)
            clone->job_found_data = found;
    }
    if (!status)
        status = guard_check_device_names(all);
    if (!status)
        status = guard_ask_before_overwriting(all, GUARD_BEFORE_PREFILL);
    for (struct worker *worker = all.worker; worker < all.end && !status; worker++)
        status = worker_prepare(worker);
    return status;
}

static int run_stage(struct run *run, struct worker *first, struct worker *end)
{
    struct target_cursor cursor = {.worker = first, .end = end};
    int status = EXIT_SUCCESS;

    /* Generations start again in each stage, so only the run tells their writes apart. */
    run->context.run = stamp_new_run();
    status = prepare_workers(cursor);
    if (!status)
        status = refuse_overlaps(cursor);
    if (!status)
        status = refuse_gaps(cursor);
    if (!status)
        status = guard_claim_devices(cursor);
    if (!status)
        status = guard_ask_before_overwriting(cursor, GUARD_BEFORE_WORKLOAD);
    for (struct worker *worker = first; worker < end && !status; worker++)
        status = worker_timeline_open(worker, (size_t)(worker - run->workers) + 1);
    if (!status && run->context.keeps_records)
        status = records_begin_stage(&run->context, cursor);
    if (status)
        return status;
    mark_shared(cursor);
    int error = threads_run(first, (size_t)(end - first));
    if (error) {
        log_line("cannot start a thread for each job: %s", strerror(-error));
        return EXIT_IO_ERROR;
    }
    conclude_stage(cursor);
    run->finished += (size_t)(end - first);
    return records_end_stage(&run->context, cursor);
}

void run_jobs(struct run *run, const struct job *jobs, size_t count, const char *state_path)
{
    bool lost = false;

    state_init(&run->context.state);
    run->status = create_workers(run, jobs, count);
    if (!run->status && state_path)
        run->status = records_open(&run->context, state_path, job_any_writes(jobs, count));
    while (!run->status && run->finished < run->worker_count && !run->context.interrupted &&
           !run->context.last_stage && !lost) {
        struct worker *first = &run->workers[run->finished], *end = first;
        while (end < run->workers + run->worker_count && end->stage == first->stage)
            end++;
        run->status = run_stage(run, first, end);
        guard_release_devices((struct target_cursor){.worker = first, .end = end});
        for (const struct worker *worker = first; worker < end; worker++)
            lost |= worker->storage_lost;
    }
    if (!run->status && run->context.loaded_from)
        records_mention_unused(&run->context);
}

void run_free(struct run *run)
{
    for (size_t i = 0; i < run->worker_count; i++)
        worker_free(&run->workers[i]);
    free(run->workers);
    state_free(&run->context.state);
}

static int severity(int status)
{
    switch (status) {
    case EXIT_IO_ERROR:
        return 4;
    case EXIT_BAD_DATA:
        return 3;
    case EXIT_USAGE:
        return 2;
    case EXIT_SUCCESS:
        return 0;
    default: /* a signal */
        return 1;
    }
}

int run_worse_status(int one, int other)
{
    return severity(one) >= severity(other) ? one : other;
}

int run_worker_status(const struct worker *worker)
{
    if (worker->error_count > 0)
        return EXIT_IO_ERROR;
    if (worker->bad_memory || worker_has_bad_ranges(worker))
        return EXIT_BAD_DATA;
    if (worker->mismatched)
        return EXIT_USAGE;
    if (worker->context->interrupted)
        return EXIT_SIGNAL + worker->context->interrupted;
    return checked_nothing(worker) ? EXIT_IO_ERROR : EXIT_SUCCESS;
}

int run_status(const struct run *run)
{
    int status = run->status;

    for (size_t i = 0; i < run->finished; i++)
        status = run_worse_status(status, run_worker_status(&run->workers[i]));
    return status;
}
