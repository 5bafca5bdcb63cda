#include "client/verify/config/job_finalize.h"

#include "client/verify/base/percentiles.h"
#include "client/verify/config/job_option.h"
#include "common/base.h"

#include <inttypes.h>

enum {
    DEFAULT_BLOCK = 4096,
    DEFAULT_INTERVAL = 4096,
};

static int finalize_sizes(struct job *job, struct problem *problem)
{
    if (!job->block_min)
        job->block_min = job->block_max =
            job->interval && DEFAULT_BLOCK % job->interval ? job->interval : DEFAULT_BLOCK;
    if (job->block_min % STAMP_SECTOR || job->interval % STAMP_SECTOR)
        return REFUSE(problem,
                      "%s is %" PRIu64 " bytes, which is no multiple of 512 (as in fio, "
                      "4k is 4096 and 4KiB is 4000)",
                      job->interval % STAMP_SECTOR ? "verify_interval" : "bs",
                      job->interval % STAMP_SECTOR ? job->interval : job->block_min);
    if (!job->interval) {
        job->interval = DEFAULT_INTERVAL;
        while (job->block_min % job->interval)
            job->interval /= 2;
    }
    if (job->block_min % job->interval && !job->verify_only &&
        (job_option_given(job, "bs") || job_option_given(job, "bsrange")))
        return REFUSE(problem,
                      "bs (%" PRIu64 ") must be a multiple of verify_interval (%" PRIu64 ")",
                      job->block_min, job->interval);
    job->block_min = roundup(job->block_min, job->interval);
    job->block_max = MAX(job->block_min, job->block_max - job->block_max % job->block_min);
    if (!job->offset.percent && job->offset.value % job->interval)
        return REFUSE(problem,
                      "offset (%" PRIu64 ") must be a multiple of verify_interval (%" PRIu64 ")",
                      job->offset.value, job->interval);
    return 0;
}

int job_finalize(struct job *job, struct problem *problem)
{
    if (percentiles_parse(&(struct percentiles){0}, job->percentiles) != 0)
        return REFUSE(problem,
                      "percentile_list=%.80s: expected up to %d numbers above 0 and up to 100, "
                      "such as 99:99.999",
                      job->percentiles, PERCENTILES_MAX);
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
    return finalize_sizes(job, problem);
}
