#include "client/verify/report/report.h"

#include "client/verify/config/job_option.h"
#include "client/verify/report/fields.h"
#include "client/verify/report/job_sum.h"
#include "client/verify/report/stats_json.h"
#include "common/base.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>

/* Finds the path that a stamp's file id stands for, to report misplaced data. Caches the last
 * answer. */
struct path_finder {
    const struct run *run;
    uint64_t file;
    const struct target *found_in;
    char path[PATH_MAX];
};

static bool is_named(const char *path, uint32_t name)
{
    return stamp_name(stamp_file_id(path)) == name;
}

static void search_directory(struct path_finder *finder, const char *neighbour)
{
    int length = (int)(basename(neighbour) - neighbour);
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s.", length, neighbour);
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (is_named(entry->d_name, stamp_name(finder->file))) {
            snprintf(finder->path, sizeof finder->path, "%.*s%s", length, neighbour, entry->d_name);
            break;
        }
    }
    closedir(directory);
}

/* The path of the run's file with exactly that id or else of one with the same last name,
 * preferring the damaged file itself. NULL if there is none. */
static const char *search_run(const struct path_finder *finder)
{
    uint32_t name = stamp_name(finder->file);
    const char *namesake = is_named(finder->found_in->path, name) ? finder->found_in->path : NULL;

    if (finder->found_in->swapped_with &&
        stamp_file_id(finder->found_in->swapped_with) == finder->file)
        return finder->found_in->swapped_with;
    for (size_t i = 0; i < finder->run->finished; i++) {
        const struct worker *worker = &finder->run->workers[i];
        for (size_t j = 0; j < worker->target_count; j++) {
            uint64_t file = stamp_file_id(worker->targets[j].path);
            if (file == finder->file)
                return worker->targets[j].path;
            if (!namesake && stamp_name(file) == name)
                namesake = worker->targets[j].path;
        }
    }
    return namesake;
}

static const char *path_of(struct path_finder *finder, uint64_t file, const struct target *found_in)
{
    if (finder->found_in == found_in && finder->file == file)
        return finder->path;
    finder->found_in = found_in;
    finder->file = file;
    const char *path = search_run(finder);
    if (path)
        snprintf(finder->path, sizeof finder->path, "%s", path);
    else
        snprintf(finder->path, sizeof finder->path, "(a name whose CRC32C is %08" PRIx32 ")",
                 stamp_name(file));
    if (!path && !finder->run->context.server)
        search_directory(finder, found_in->path);
    return finder->path;
}

static json_t *details_to_json(struct path_finder *finder, const struct target *target,
                               const struct bad_range *range)
{
    if (range->kind == DAMAGE_MISPLACED)
        return json_pack("{so sI}", "meant_file",
                         field_text(path_of(finder, range->meant_file, target)), "meant_offset",
                         (json_int_t)range->meant_offset);
    if (range->bits)
        return json_pack("{sI si si}", "bits", (json_int_t)range->bits, "expected_byte",
                         range->expected_byte, "found_byte", range->found_byte);
    if (range->expected_generation)
        return json_pack("{sI sI}", "expected_generation", (json_int_t)range->expected_generation,
                         "found_generation", (json_int_t)range->found_generation);
    return json_object();
}

static json_t *verify_to_json(struct path_finder *finder, const struct worker *worker,
                              const struct percentiles *extra)
{
    json_t *errors = json_array();
    uint64_t unlisted = 0;

    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        unlisted += target->bad_ranges.unlisted_bytes;
        for (size_t j = 0; j < target->bad_ranges.count; j++) {
            const struct bad_range *range = &target->bad_ranges.items[j];
            json_t *error =
                json_pack("{so sI sI ss sI}", "file", field_text(target->path), "offset",
                          (json_int_t)range->offset, "length", (json_int_t)range->length, "kind",
                          damage_kind_name(range->kind), "first_bad", (json_int_t)range->first_bad);
            json_object_update_new(error, details_to_json(finder, target, range));
            if (json_array_append_new(errors, error) != 0)
                unlisted += range->length;
        }
    }
    return json_pack("{sb sI sI sI sb so so}", "enabled", job_checks(&worker->job), "checked_bytes",
                     (json_int_t)worker->verifier.checked_bytes, "unchecked_bytes",
                     (json_int_t)worker->verifier.unchecked_bytes, "unlisted_bytes",
                     (json_int_t)unlisted, "bad_memory", worker->bad_memory, "errors", errors,
                     "read_back",
                     stats_to_json(&worker->read_back_stats,
                                   &worker->queue.timeline->series[SERIES_READ_BACK], extra));
}

static json_t *optional_text(const char *text)
{
    return text ? field_text(text) : NULL;
}

/* Strings, as in fio. */
static json_t *options_to_json(const struct worker *worker)
{
    const struct job *job = &worker->job;
    json_t *block = job->block_min == job->block_max || job->verify_only
                        ? json_sprintf("%" PRIu64, job->block_max)
                        : json_sprintf("%" PRIu64 "-%" PRIu64, job->block_min, job->block_max);

    json_t *options = json_pack(
        "{so ss so ss so so ss so* so* so*}", "name", field_text(job->name), "rw",
        job->verify_only ? "verify_only" : job_option_rw_name(job), "bs", block, "ioengine",
        worker->engine_name, "iodepth", json_sprintf("%u", worker->depth), "numjobs",
        json_sprintf("%" PRIu64, job->clones), "direct", job->direct ? "1" : "0", "filename",
        optional_text(job->operand ? job->operand : job->filename), "directory",
        optional_text(job->directory), "percentile_list", optional_text(job->percentiles));
    uint64_t size = 0;

    for (size_t i = 0; i < worker->target_count; i++)
        size += worker->targets[i].length;
    json_object_set_new(options, "size", json_sprintf("%" PRIu64, size));
    if (job->runtime)
        json_object_set_new(options, "runtime",
                            json_sprintf("%.12g", (double)job->runtime / SECOND));
    if ((job->rw & JOB_READS) && (job->rw & JOB_WRITES))
        json_object_set_new(options, "rwmixread", json_sprintf("%" PRIu64, job->read_percent));
    return options;
}

/* Scripts that were written for fio take 0 for a job that passed. */
static int error_of(const struct worker *worker)
{
    switch (run_worker_status(worker)) {
    case EXIT_BAD_DATA:
        return EILSEQ;
    case EXIT_USAGE:
        return EINVAL;
    case EXIT_IO_ERROR:
        return worker->error_count ? worker->first_error : ENODATA;
    default:
        return 0;
    }
}

/* The share of the submissions that brought so many requests in flight, or up to twice that. */
static json_t *depths_to_json(const struct queue *queue)
{
    static const char *const keys[QUEUE_DEPTH_LEVELS] = {"1", "2", "4", "8", "16", "32", ">=64"};
    json_t *levels = json_object();
    uint64_t total = 0;

    for (size_t i = 0; i < QUEUE_DEPTH_LEVELS; i++)
        total += queue->depth_counts[i];
    for (size_t i = 0; i < QUEUE_DEPTH_LEVELS; i++)
        field_set_real(levels, keys[i],
                       100 * (double)queue->depth_counts[i] / (double)MAX(total, 1));
    return levels;
}

static double percent_of(struct timeval before, struct timeval after, uint64_t elapsed)
{
    struct timeval used;

    timersub(&after, &before, &used);
    return 100 * ((double)used.tv_sec * SECOND + (double)used.tv_usec * MICROSECOND) /
           (double)MAX(elapsed, 1);
}

/* The time and the resources of the job's thread. */
static json_t *usage_to_json(const struct timeline *timeline)
{
    const struct rusage *before = &timeline->usage_before, *after = &timeline->usage_after;
    uint64_t elapsed = timeline->ended - timeline->began;
    long switches = after->ru_nvcsw + after->ru_nivcsw - before->ru_nvcsw - before->ru_nivcsw;

    return json_pack(
        "{sI sI sI sf sf sI sI sI}", "job_start", (json_int_t)timeline->began_since_1970, "elapsed",
        (json_int_t)howmany(elapsed, SECOND), "job_runtime", (json_int_t)(elapsed / MILLISECOND),
        "usr_cpu", percent_of(before->ru_utime, after->ru_utime, elapsed), "sys_cpu",
        percent_of(before->ru_stime, after->ru_stime, elapsed), "ctx", (json_int_t)switches, "majf",
        (json_int_t)(after->ru_majflt - before->ru_majflt), "minf",
        (json_int_t)(after->ru_minflt - before->ru_minflt));
}

/* The reads and the writes as one. A job that only writes reads back afterwards, so there the two
 * times add up, unless a backlog puts them side by side as a mix does. */
static json_t *mixed_to_json(const struct worker *worker, const struct percentiles *extra)
{
    struct stats *sum = malloc(sizeof *sum);
    const struct stats *reads = &worker->stats[DIRECTION_READ];

    if (!sum)
        return NULL;
    *sum = worker->stats[DIRECTION_WRITE];
    stats_merge(sum, reads);
    if (job_mixes(&worker->job) || worker->job.backlog)
        sum->elapsed = MAX(sum->elapsed, reads->elapsed);
    else
        sum->elapsed += reads->elapsed;
    json_t *mixed = stats_to_json(sum, NULL, extra);
    free(sum);
    return mixed;
}

static json_t *worker_to_json(struct path_finder *finder, const struct worker *worker)
{
    const struct timeline *timeline = worker->queue.timeline;
    struct percentiles extra;

    percentiles_parse(&extra, worker->job.percentiles);
    json_t *job = json_pack(
        "{so si so si sI sI sI so so so so so}", "jobname", field_text(worker->job.name), "groupid",
        (int)worker->group, "job options", options_to_json(worker), "error", error_of(worker),
        "total_err", (json_int_t)worker->error_count, "laid_out_bytes",
        (json_int_t)worker->laid_out_bytes, "syncs", (json_int_t)worker->syncs, "read",
        stats_to_json(&worker->stats[DIRECTION_READ], &timeline->series[DIRECTION_READ], &extra),
        "write",
        stats_to_json(&worker->stats[DIRECTION_WRITE], &timeline->series[DIRECTION_WRITE], &extra),
        "sync", sync_stats_to_json(&worker->sync_stats, &extra), "verify",
        verify_to_json(finder, worker, &extra), "iodepth_level", depths_to_json(&worker->queue));
    json_object_update_new(job, usage_to_json(timeline));
    if (worker->job.unified_reporting)
        json_object_set_new(job, "mixed", mixed_to_json(worker, &extra));
    return job;
}

json_t *report_of_run(const struct run *run)
{
    struct path_finder finder = {.run = run};
    json_t *jobs = json_array();

    for (size_t i = 0; i < run->finished; i++) {
        const struct worker *worker = &run->workers[i];
        if (!job_sum_append(jobs, worker_to_json(&finder, worker), worker->job.group_reporting)) {
            json_decref(jobs);
            return NULL;
        }
    }
    return jobs;
}
