/* Any bytes as a job file: either a problem is named, or the jobs can be run. */
#include "client/verify/access/pass.h"
#include "client/verify/check/placement.h"
#include "client/verify/config/job_finalize.h"
#include "client/verify/config/jobfile.h"
#include "t/fuzz/fuzz.h"

enum {
    BLOCKS_TO_TRY = 100,
};

static void check_blocks(const struct job *job, uint64_t length)
{
    struct pass pass;
    struct pass_block block;

    FUZZ_REQUIRE(pass_init(&pass, job, job->seed, 1) == 0);
    pass.files->length = length;
    pass.files->wraps = true;
    for (uint64_t number = 0; number < 2; number++) {
        pass_begin(&pass, number);
        for (int i = 0; i < BLOCKS_TO_TRY && pass_next(&pass, DIRECTIONS, &block); i++) {
            FUZZ_REQUIRE(block.offset + block.length <= length);
            FUZZ_REQUIRE(block.length <= job->block_max && block.length % job->interval == 0);
            FUZZ_REQUIRE(!job_is_tracked(job) || block.offset % job->interval == 0);
        }
    }
    pass_free(&pass);
}

static void check_placement(const struct job *job)
{
    struct target target = {.file.size = 123456789};
    struct problem problem;
    unsigned clone = (unsigned)job->clones - 1;

    FUZZ_REQUIRE(target_name(&target, job, clone, target_count(job) - 1, &(struct rank){0}) == 0);
    if (target_place(&target, job, clone, &problem) == 0) {
        FUZZ_REQUIRE(target_end(&target) <= STAMP_MAX_EXTENT);
        FUZZ_REQUIRE(!job_is_tracked(job) || target.stamp.offset % job->interval == 0);
        check_blocks(job, target.length);
    }
    target_free(&target);
}

static void check_jobs(const uint8_t *data, size_t size, const struct jobfile_rules *rules)
{
    struct jobfile file = {0};
    struct problem problem = {0};
    int error = jobfile_parse(&file, (const char *)data, size, rules, &problem);

    FUZZ_REQUIRE(error ? problem.text[0] != '\0' : file.count > 0);
    for (size_t i = 0; !error && i < file.count; i++) {
        struct job *job = &file.jobs[i];
        struct pattern *patterns = NULL;
        if (job_finalize(job, &problem) != 0)
            continue;
        FUZZ_REQUIRE(job->block_min % job->interval == 0 && job->depth_low <= job->depth);
        FUZZ_REQUIRE(!job->pattern || pattern_get(&patterns, job->pattern, STAMP_SECTOR));
        pattern_free_all(&patterns);
        check_placement(job);
    }
    jobfile_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_jobs(data, size, &(struct jobfile_rules){.defaults = job_defaults()});
    check_jobs(data, size, &(struct jobfile_rules){.defaults = job_fio_defaults()});
    return 0;
}
