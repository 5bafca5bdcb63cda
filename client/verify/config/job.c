#include "client/verify/config/job.h"

struct job job_defaults(void)
{
    return (struct job){.name = "verify",
                        .rw = JOB_WRITES,
                        .read_percent = 50,
                        .depth = 1,
                        .clones = 1,
                        .files = 1,
                        .loops = 1,
                        .verify = JOB_VERIFY_FULL,
                        .fallocate = JOB_FALLOCATE_NATIVE,
                        .do_verify = true,
                        .batch_submit = 1,
                        .batch_complete_min = 1,
                        .invalidate = true,
                        .logs.per_job = true};
}

struct job job_fio_defaults(void)
{
    struct job job = job_defaults();

    job.fio = true;
    job.rw = JOB_READS;
    job.verify = 0;
    return job;
}
