#include "client/verify/config/workload_options.h"

#include "client/verify/config/job_option.h"
#include "client/verify/config/option_table.h"
#include "common/base.h"

#include <string.h>

enum {
    DEFAULT_FILES = 10000,
    DEFAULT_FILES_PER_DIRECTORY = 1000,
    DEFAULT_LARGEST_FILE = 8192,
    DEFAULT_ROUNDS = 10,
};

static const char *const shared_options[] = {
    "workload", "name", "directory", "randseed", "group_reporting", "percentile_list", NULL};
static const char *const files_options[] = {
    "nrfiles",    "numjobs", "filesize",    "files_per_directory", "fsync",    "end_fsync",
    "invalidate", "unlink",  "verify_only", "state_sync",          "readonly", NULL};
static const char *const coherence_options[] = {
    "peer", "loops", "runtime", "time_based", "continue_on_error", NULL};

static bool is_among(const char *name, const char *const list[])
{
    while (*list && strcmp(*list, name) != 0)
        list++;
    return *list != NULL;
}

static int check_common(const struct job *job, const char *workload, const char *const own[],
                        struct problem *problem)
{
    for (size_t i = 0; i < option_row_count; i++) {
        const char *name = option_rows[i].name;
        if (job_option_given(job, name) && !is_among(name, shared_options) && !is_among(name, own))
            return REFUSE(problem, "workload %s has no use for %s; see ninepin-verify-workloads(7)",
                          workload, name);
    }
    if (job->operand || !job->directory)
        return REFUSE(problem, "workload %s needs --directory, and takes no FILE", workload);
    if (strchr(job->name, '/'))
        return REFUSE(problem, "the job's name is that of a directory here, so it cannot have a /");
    return 0;
}

static int finalize_files(struct job *job, struct problem *problem)
{
    job->rw = JOB_WRITES; /* whatever the default of a job file or of --fio is */
    if (!job_option_given(job, "nrfiles"))
        job->files = DEFAULT_FILES;
    if (!job_option_given(job, "files_per_directory"))
        job->files_per_directory = DEFAULT_FILES_PER_DIRECTORY;
    if (!job_option_given(job, "filesize"))
        job->file_size = (struct job_range){0, DEFAULT_LARGEST_FILE};
    if (!job_option_given(job, "unlink"))
        job->unlink = !job->has_state;
    if (job->file_size.most > JOB_MAX_SMALL_FILE)
        return REFUSE(problem, "workload files is for small files: filesize goes up to 64m");
    if (job->fsync > 1)
        return REFUSE(problem, "workload files syncs each file or none: fsync is 1 or 0");
    if (job->verify_only && !job->has_state)
        return REFUSE(problem, "verify_only needs the --state of the run that made the files");
    return 0;
}

static int finalize_coherence(struct job *job, struct problem *problem)
{
    if (!job_option_given(job, "loops"))
        job->loops = DEFAULT_ROUNDS;
    if (!job->peer)
        return REFUSE(problem, "workload coherence needs --peer: a second way to the directory");
    if (job->has_server || job->has_state)
        return REFUSE(problem, "workload coherence compares two mounts, and has no use for %s",
                      job->has_server ? "--server" : "--state");
    if (job->tolerated & ~(unsigned)JOB_BAD_DATA)
        return REFUSE(
            problem,
            "workload coherence stops at any I/O error: continue_on_error is none or verify");
    return 0;
}

int workload_options_finalize(struct job *job, struct problem *problem)
{
    int error;

    switch (job->workload) {
    case JOB_FILES:
        error = check_common(job, "files", files_options, problem);
        return error ? error : finalize_files(job, problem);
    case JOB_COHERENCE:
        error = check_common(job, "coherence", coherence_options, problem);
        return error ? error : finalize_coherence(job, problem);
    default:
        if (job->peer)
            return REFUSE(problem, "peer needs --workload coherence");
        return job->files_per_directory
                   ? REFUSE(problem, "files_per_directory needs --workload files")
                   : 0;
    }
}
