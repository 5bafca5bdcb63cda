#include "client/verify/config/job_finalize.h"

#include "client/verify/base/percentiles.h"
#include "client/verify/config/job_blocks.h"
#include "client/verify/config/job_option.h"
#include "common/log.h"

#include <string.h>
#include <sys/random.h>

/* What fio makes of options that are at odds, where we would refuse them. */
static void follow_fio(struct job *job)
{
    if (job->time_based && !job->runtime) {
        log_line("job %s: time_based has no effect without a runtime", job->name);
        job->time_based = false;
    }
    if (!job_option_given(job, "verify") && (job->pattern || job->verify_only))
        job->verify = JOB_VERIFY_FULL;
    if (job->verify == JOB_VERIFY_NONE)
        job->backlog = 0;
    if (job->depth_low == 0)
        job->depth_low = job->depth;
}

static int finalize_pace(struct job *job, struct problem *problem)
{
    bool is_synchronous = job->engine == JOB_PSYNC || job->engine == JOB_SYNC ||
                          job->engine == JOB_PVSYNC || job->engine == JOB_PVSYNC2;

    for (size_t i = 0; i < DIRECTIONS; i++) {
        /* As in fio, it is counted in the smallest blocks. */
        uint64_t rate = job->pace.iops[i] * job->blocks[i].range.least;
        if (rate && job->rate[i])
            return REFUSE(problem, "give rate or rate_iops, not both");
        job->rate[i] += rate;
        job->pace.iops[i] = 0;
        if (job->rate[i] && job->rate[i] < job->pace.least_rate[i])
            return REFUSE(problem, "rate_min is above the rate");
    }
    if (job->pace.submission == JOB_OFFLOAD && job->depth > 1 && is_synchronous && !job->has_server)
        return REFUSE(problem, "io_submit_mode=offload starts no threads here: for an iodepth, "
                               "choose libaio, io_uring or posixaio");
    return 0;
}

static int check_stride(const struct job *job, struct problem *problem)
{
    const struct job_stride *stride = &job->stride;

    if (!stride->size)
        return stride->enabled || stride->skip ? REFUSE(problem, "zones need a zonesize") : 0;
    if (!stride->enabled && job_option_given(job, "zonemode"))
        return REFUSE(problem, "zonemode=none leaves zonesize nothing to do: drop one of them");
    if ((job->rw & JOB_RANDOM) || job_mixes(job) || job->skip || job->files > 1)
        return REFUSE(problem, "zonesize is supported only with rw=read or rw=write, on one file");
    return 0;
}

static int finalize_filling(struct job *job, struct problem *problem)
{
    if (!job->fills_device)
        return 0;
    if ((job->rw & JOB_READS) || job->has_server || job->overwrite)
        return REFUSE(problem,
                      "fill_device is for a job that only writes, without overwrite or --server");
    job->fallocate = JOB_FALLOCATE_NONE;
    return 0;
}

static int finalize_order(struct job *job, struct problem *problem)
{
    bool seeded = job->repeatable || job_option_given(job, "randseed");

    if (!seeded && getrandom(&job->seed, sizeof job->seed, 0) < 0)
        return REFUSE(problem, "randrepeat=0: %s", strerror(errno));
    if (job->verify_only && job_leaves_gaps(job) && !job->has_state && (!seeded || job->time_based))
        return REFUSE(problem,
                      "this job leaves gaps, and with %s only --state can tell verify_only where",
                      seeded ? "time_based" : "randrepeat=0");
    if (job->iolog && job->clones > 1)
        return REFUSE(problem, "write_iolog takes the I/O of one job: drop numjobs");
    if (job->filename_format && job->files > 1 && !strstr(job->filename_format, "$filenum"))
        return REFUSE(problem, "filename_format needs $filenum when there are several files");
    return 0;
}

int job_finalize(struct job *job, struct problem *problem)
{
    if (percentiles_parse(&(struct percentiles){0}, job->percentiles) != 0)
        return REFUSE(problem,
                      "percentile_list=%.80s: expected up to %d numbers above 0 and up to 100, "
                      "such as 99:99.999",
                      job->percentiles, PERCENTILES_MAX);
    if (job->fio)
        follow_fio(job);
    if (job->create_only) {
        job->do_verify = false;
        job->backlog = 0;
    }
    if (job->time_based && !job->runtime)
        return REFUSE(problem, "time_based needs a runtime");
    if (job->verify != JOB_VERIFY_FULL && (job->verify_only || job->backlog))
        return REFUSE(problem, "verify=%s leaves nothing for %s to do: drop one of them",
                      job->verify ? "null" : "none",
                      job->verify_only ? "verify_only" : "verify_backlog");
    if (job->readonly && (job_writes(job) || job->unlink))
        return REFUSE(problem, "readonly forbids %s",
                      job->unlink ? "unlink" : "writing: give --rw=read or --verify_only");
    if (job->engine == JOB_NULL && job->verify != JOB_VERIFY_NULL) {
        job->do_verify &= job_option_given(job, "do_verify");
        if (job_checks(job))
            return REFUSE(problem, "the null engine keeps no data, so nothing would be checked: "
                                   "choose another engine, or do not ask for a check");
    }
    if (!job_option_given(job, "iodepth_low") || job->depth_low > job->depth)
        job->depth_low = job->depth;
    if (!(job->rw & JOB_READS))
        job->read_percent = 0;
    else if (!(job->rw & JOB_WRITES))
        job->read_percent = 100;
    int error = check_stride(job, problem);
    if (!error)
        error = job_blocks_finalize(job, problem);
    if (!error)
        error = finalize_filling(job, problem);
    if (!error)
        error = finalize_pace(job, problem);
    return error ? error : finalize_order(job, problem);
}
