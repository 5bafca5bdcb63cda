#include "client/verify/config/job_list.h"

#include "client/verify/config/job_finalize.h"
#include "client/verify/config/job_option.h"
#include "client/verify/config/workload_options.h"
#include "common/log.h"

#include <limits.h>
#include <string.h>

static void apply_settings(struct job *job, const struct job_request *request)
{
    struct problem unused;

    for (size_t i = 0; i < request->setting_count; i++)
        job_option_set(job, request->settings[i].name, request->settings[i].value, &unused);
}

/* Adds a job for each --name, and leaves in `global` what holds for those of the job files. */
static int add_named_jobs(struct jobfile *list, struct job *global,
                          const struct job_request *request, struct problem *problem)
{
    struct job *job = global;
    int error = 0;

    for (size_t i = 0; i < request->setting_count && !error; i++) {
        const struct job_setting *setting = &request->settings[i];
        if (strcmp(setting->name, "name") == 0) {
            job = global;
            if (strcmp(setting->value, "global") == 0)
                continue;
            error = jobfile_add(list, global, problem);
            if (error)
                break;
            job = &list->jobs[list->count - 1];
        }
        error = job_option_set(job, setting->name, setting->value, problem);
    }
    return error;
}

static int load_files(struct jobfile *list, const struct jobfile_rules *rules,
                      const struct job_request *request)
{
    for (size_t i = 0; i < request->path_count; i++) {
        struct problem problem = {0};
        size_t first = list->count;
        int error = jobfile_load(list, request->paths[i], rules, &problem);
        if (error && problem.line)
            log_line("%s:%u: %s", request->paths[i], problem.line, problem.text);
        else if (error)
            log_line("job file %s: %s", request->paths[i], problem.text);
        if (error)
            return error;
        /* Files run one after the other. */
        if (i > 0 && first < list->count)
            list->jobs[first].stonewall = true;
    }
    return 0;
}

static int check_sections(const struct jobfile *list, const struct job_request *request,
                          struct problem *problem)
{
    for (size_t i = 0; i < request->section_count; i++) {
        bool found = false;
        for (const struct job *job = list->jobs; job < list->jobs + list->count; job++)
            found |= job->section && strcmp(job->section, request->sections[i]) == 0;
        if (!found)
            return REFUSE(problem, "--section: no job file has a job [%.200s]",
                          request->sections[i]);
    }
    return 0;
}

static bool is_job_file(const char *directory, const char *operand)
{
    const char *ending = strrchr(operand, '.');
    char path[PATH_MAX];

    if (ending && (strcasecmp(ending, ".fio") == 0 || strcasecmp(ending, ".job") == 0))
        return true;
    snprintf(path, sizeof path, "%s/%s", directory ? directory : ".", operand);
    return jobfile_recognize(operand) || (*operand != '/' && jobfile_recognize(path));
}

static int finalize_job(struct job *job, const struct job_request *request, struct problem *problem)
{
    if (!request->fio)
        apply_settings(job, request);
    job->operand = request->operand;
    job->has_server = request->has_server;
    job->has_state = request->has_state;
    if (workload_options_finalize(job, problem) != 0)
        return -EINVAL;
    /* fio's operand is a job file, which must not be written over out of habit. */
    if (job->operand && is_job_file(job->directory, job->operand))
        return REFUSE(problem,
                      "%.200s looks like a job file: use --job or --fio to run it, or --filename "
                      "to use it for data",
                      job->operand);
    if (!job->section && !job->operand && !job->filename && !job->directory &&
        !job_option_given(job, "name") && job->engine != JOB_NULL)
        return REFUSE(problem, "name a %s; see --help",
                      request->fio ? "job file, or a job with --name" : "FILE to work on");
    if (job->engine == JOB_NULL && (request->has_server || request->has_state))
        return REFUSE(problem, "the null engine keeps no data, so %s has no use",
                      request->has_server ? "--server" : "--state");
    if (request->shifts_rank && job_writes(job))
        return REFUSE(problem,
                      "--rank_shift is for checking another rank's files: add --verify_only");
    if (job->state_sync && !request->has_state)
        return REFUSE(problem, "state_sync needs --state");
    if (job->fio && job->filename && strcmp(job->filename, "-") == 0)
        return REFUSE(problem,
                      "filename=- is fio's standard input or output, which is not supported");
    /* Without a sync, the state file would record nothing as durable, and a later check could find
     * no loss. */
    if (request->has_state && !job_option_given(job, "end_fsync"))
        job->end_fsync = true;
    return job_finalize(job, problem);
}

static int check_wait_for(const struct job *first, const struct job *job, struct problem *problem)
{
    if (!job->peers.wait_for)
        return 0;
    for (const struct job *earlier = first; earlier < job; earlier++) {
        if (strcmp(earlier->name, job->peers.wait_for) == 0)
            return 0;
    }
    return REFUSE(problem, "wait_for=%.200s: no job above has that name", job->peers.wait_for);
}

static int check_alone(const struct jobfile *list, const struct job *job, struct problem *problem)
{
    if (job->workload == JOB_BLOCKS || list->count == 1)
        return 0;
    return REFUSE(problem, "its workload must be the only job of a run: choose one with --section");
}

static int finalize_jobs(struct jobfile *list, const struct job_request *request)
{
    struct job given = {0};
    struct problem problem;
    /* For a run that only reads, the state file has no other use. */
    bool state_asks_for_check =
        request->fio && request->has_state && !job_any_writes(list->jobs, list->count);

    apply_settings(&given, request);
    for (struct job *job = list->jobs; job < list->jobs + list->count; job++) {
        /* --readonly guards every job, wherever it stands. */
        job->readonly |= given.readonly;
        if (state_asks_for_check && !job_option_given(job, "verify"))
            job->verify = JOB_VERIFY_FULL;
        if (finalize_job(job, request, &problem) == 0 && check_alone(list, job, &problem) == 0 &&
            check_wait_for(list->jobs, job, &problem) == 0)
            continue;
        if (request->path_count == 1 && job->section)
            log_line("%s: job %s: %s", request->paths[0], job->name, problem.text);
        else if (list->count > 1)
            log_line("job %s: %s", job->name, problem.text);
        else
            log_line("%s", problem.text);
        return -EINVAL;
    }
    return 0;
}

int job_list_make(struct jobfile *list, const struct job_request *request)
{
    struct job overrides = {0};
    struct jobfile_rules rules = {request->fio ? job_fio_defaults() : job_defaults(), &overrides,
                                  request->sections, request->section_count};
    struct problem problem;
    int error = 0;

    if (request->fio)
        error = add_named_jobs(list, &rules.defaults, request, &problem);
    else
        apply_settings(&overrides, request);
    /* As in fio: a job file that does not say that it writes must not destroy anything. */
    if (!request->fio && request->path_count > 0)
        rules.defaults.rw = JOB_READS;
    if (!error && load_files(list, &rules, request) != 0)
        return -EINVAL;
    if (!error)
        error = check_sections(list, request, &problem);
    if (!error && list->count == 0)
        error = jobfile_add(list, &rules.defaults, &problem);
    if (error)
        log_line("%s", problem.text);
    return error ? error : finalize_jobs(list, request);
}
