#include "client/verify/report/report.h"

#include "common/base.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>

/* Finds the file that a stamp's id stands for. Keeps the last answer. */
struct namer {
    const struct run *run;
    uint64_t file;
    const struct target *found_in;
    char path[PATH_MAX];
};

/* JSON has no way to hold bytes that are not UTF-8. */
static json_t *text_to_json(const char *text)
{
    char escaped[LOG_ESCAPED_SIZE(PATH_MAX)];
    json_t *json = json_string(text);

    if (json)
        return json;
    log_escape(escaped, sizeof escaped, text, strlen(text));
    return json_string(escaped);
}

static bool is_named(const char *path, uint32_t name)
{
    return stamp_name(stamp_file_id(path)) == name;
}

static void search_directory(struct namer *namer, const char *neighbour)
{
    int length = (int)(basename(neighbour) - neighbour);
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s.", length, neighbour);
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (is_named(entry->d_name, stamp_name(namer->file))) {
            snprintf(namer->path, sizeof namer->path, "%.*s%s", length, neighbour, entry->d_name);
            break;
        }
    }
    closedir(directory);
}

/* The run's file with that very id, or else one with its name, for choice the damaged one. */
static const char *search_run(const struct namer *namer)
{
    uint32_t name = stamp_name(namer->file);
    const char *namesake = is_named(namer->found_in->path, name) ? namer->found_in->path : NULL;

    for (size_t i = 0; i < namer->run->finished; i++) {
        const struct worker *worker = &namer->run->workers[i];
        for (size_t j = 0; j < worker->target_count; j++) {
            uint64_t file = stamp_file_id(worker->targets[j].path);
            if (file == namer->file)
                return worker->targets[j].path;
            if (!namesake && stamp_name(file) == name)
                namesake = worker->targets[j].path;
        }
    }
    return namesake;
}

static const char *path_of(struct namer *namer, uint64_t file, const struct target *found_in)
{
    if (namer->found_in == found_in && namer->file == file)
        return namer->path;
    namer->found_in = found_in;
    namer->file = file;
    const char *path = search_run(namer);
    if (path)
        snprintf(namer->path, sizeof namer->path, "%s", path);
    else
        snprintf(namer->path, sizeof namer->path, "(a name whose CRC32C is %08" PRIx32 ")",
                 stamp_name(file));
    if (!path && !namer->run->context.server)
        search_directory(namer, found_in->path);
    return namer->path;
}

static json_t *details_to_json(struct namer *namer, const struct target *target,
                               const struct finding *finding)
{
    if (finding->kind == FINDING_MISPLACED)
        return json_pack("{so sI}", "meant_file",
                         text_to_json(path_of(namer, finding->meant_file, target)), "meant_offset",
                         (json_int_t)finding->meant_offset);
    if (finding->bits)
        return json_pack("{sI si si}", "bits", (json_int_t)finding->bits, "expected_byte",
                         finding->expected_byte, "found_byte", finding->found_byte);
    if (finding->expected_generation)
        return json_pack("{sI sI}", "expected_generation", (json_int_t)finding->expected_generation,
                         "found_generation", (json_int_t)finding->found_generation);
    return json_object();
}

static json_t *verify_to_json(struct namer *namer, const struct worker *worker)
{
    json_t *errors = json_array();
    uint64_t unlisted = 0;

    for (size_t i = 0; i < worker->target_count; i++) {
        const struct target *target = &worker->targets[i];
        unlisted += target->findings.unlisted_bytes;
        for (size_t j = 0; j < target->findings.count; j++) {
            const struct finding *finding = &target->findings.items[j];
            json_t *error = json_pack(
                "{so sI sI ss sI}", "file", text_to_json(target->path), "offset",
                (json_int_t)finding->offset, "length", (json_int_t)finding->length, "kind",
                finding_kind_name(finding->kind), "first_bad", (json_int_t)finding->first_bad);
            json_object_update_new(error, details_to_json(namer, target, finding));
            if (json_array_append_new(errors, error) != 0)
                unlisted += finding->length;
        }
    }
    return json_pack("{sb sI sI sI sb so}", "enabled", job_checks(&worker->job), "checked_bytes",
                     (json_int_t)worker->checker.checked_bytes, "unchecked_bytes",
                     (json_int_t)worker->checker.unchecked_bytes, "unlisted_bytes",
                     (json_int_t)unlisted, "bad_memory", worker->bad_memory, "errors", errors);
}

/* Strings, as in fio. */
static json_t *options_to_json(const struct worker *worker)
{
    const struct job *job = &worker->job;
    json_t *block = job->block_min == job->block_max || job->verify_only
                        ? json_sprintf("%" PRIu64, job->block_max)
                        : json_sprintf("%" PRIu64 "-%" PRIu64, job->block_min, job->block_max);

    return json_pack("{ss so ss so}", "rw", job->verify_only ? "verify_only" : job_rw_name(job),
                     "bs", block, "ioengine", worker->engine_name, "iodepth",
                     json_sprintf("%u", worker->depth));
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

static json_t *worker_to_json(struct namer *namer, const struct worker *worker)
{
    return json_pack(
        "{so si so si sI sI sI so so so}", "jobname", text_to_json(worker->job.name), "groupid",
        (int)worker->stage, "job options", options_to_json(worker), "error", error_of(worker),
        "total_err", (json_int_t)worker->error_count, "laid_out_bytes",
        (json_int_t)worker->laid_out_bytes, "syncs", (json_int_t)worker->syncs, "read",
        stats_to_json(&worker->stats[DIRECTION_READ]), "write",
        stats_to_json(&worker->stats[DIRECTION_WRITE]), "verify", verify_to_json(namer, worker));
}

json_t *report_of_run(const struct run *run)
{
    const struct rank *rank = &run->context.rank;
    struct namer namer = {.run = run};
    json_t *jobs = json_array();

    for (size_t i = 0; i < run->finished; i++) {
        if (json_array_append_new(jobs, worker_to_json(&namer, &run->workers[i])) != 0) {
            json_decref(jobs);
            return NULL;
        }
    }
    return json_pack("{si ss si so sI so}", "format", REPORT_FORMAT, "version", PACKAGE_VERSION,
                     "exit_status", run_status(run), "ranks",
                     rank->present ? json_pack("[I]", (json_int_t)rank->own) : json_array(),
                     "rank_count", (json_int_t)rank->count, "jobs", jobs);
}
