/* Any bytes as a job file: either a problem is named, or the jobs can be run. */
#include "client/verify/access/order.h"
#include "client/verify/check/target.h"
#include "client/verify/config/job_finalize.h"
#include "client/verify/config/jobfile.h"
#include "t/fuzz/fuzz.h"

static void check_placement(const struct job *job)
{
    struct target target = {.file.size = 123456789};
    struct problem problem;
    unsigned clone = (unsigned)job->clones - 1;

    FUZZ_REQUIRE(target_name(&target, job, clone, target_count(job) - 1, &(struct rank){0}) == 0);
    if (target_place(&target, job, clone, &problem) == 0 && target.length > 0) {
        struct order order = {target.length, job->block_min, job->block_max, job->seed, true, NULL};
        struct order_block block = order_block_at(&order, order_count(&order) - 1);
        FUZZ_REQUIRE(target_end(&target) <= STAMP_MAX_EXTENT);
        FUZZ_REQUIRE(target.stamp.offset % job->interval == 0);
        FUZZ_REQUIRE(block.offset + block.length <= target.length);
        FUZZ_REQUIRE(block.length <= job->block_max && block.length % job->interval == 0);
    }
    target_free(&target);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct jobfile file = {0};
    /* The size chooses the defaults, so that every sample is a plain job file. */
    struct jobfile_rules rules = {size % 2 ? job_fio_defaults() : job_defaults()};
    struct problem problem = {0};
    int error = jobfile_parse(&file, (const char *)data, size, &rules, &problem);

    FUZZ_REQUIRE(error ? problem.text[0] != '\0' : file.count > 0);
    for (size_t i = 0; !error && i < file.count; i++) {
        struct job *job = &file.jobs[i];
        struct pattern pattern;
        if (job_finalize(job, &problem) != 0)
            continue;
        FUZZ_REQUIRE(job->interval % STAMP_SECTOR == 0 && job->block_min % job->interval == 0);
        FUZZ_REQUIRE(job->block_max % job->block_min == 0 && job->depth_low <= job->depth);
        FUZZ_REQUIRE(pattern_make(&pattern, job->pattern, STAMP_SECTOR) == 0);
        pattern_free(&pattern);
        check_placement(job);
    }
    jobfile_free(&file);
    return 0;
}
