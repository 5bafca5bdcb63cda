#include "client/verify/stage/guard.h"

#include "client/verify/config/job_option.h"
#include "client/verify/engine/probe.h"
#include "common/base.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Partition tables and superblocks lie within so many pages of the start. */
    FIRST_PAGES = 32,
    SPREAD_PAGES = 16,
};

/* Whether a new file would land on the file system of the device nodes, which is in memory. */
static bool is_among_devices(const char *path)
{
    char parent[PATH_MAX];
    struct stat own, devices, root;

    return engine_parent(path, parent) == 0 && stat(*parent ? parent : ".", &own) == 0 &&
           stat("/dev", &devices) == 0 && stat("/", &root) == 0 && own.st_dev == devices.st_dev &&
           devices.st_dev != root.st_dev;
}

int guard_check_device_names(struct target_cursor all)
{
    while (next_target(&all)) {
        const struct worker_context *context = all.worker->context;
        const struct target *target = all.target;
        if (target->file.is_device && context->rank.files != context->rank.own) {
            log_line("%s is a device, which has one name for all ranks, so --rank_shift cannot "
                     "reach another rank's data",
                     target->path);
            return EXIT_USAGE;
        }
        if (!target->open && !context->server && !all.worker->job.verify_only &&
            is_among_devices(target->path)) {
            log_line("will not create %s among the devices: is the device's name right?",
                     target->path);
            return EXIT_IO_ERROR;
        }
    }
    return EXIT_SUCCESS;
}

static bool is_claimed(const struct target *target, struct target_cursor others)
{
    while (next_target(&others)) {
        if (others.target->claimed && same_file(target, others.target))
            return true;
    }
    return false;
}

/* The kernel grants the claim to one open file only, so it cannot be each clone's own. */
int guard_claim_devices(const struct target_cursor all)
{
    for (struct target_cursor cursor = all; next_target(&cursor);) {
        struct target *target = cursor.target;
        if (!target->file.sector_size || !job_writes(&cursor.worker->job) ||
            is_claimed(target, all))
            continue;
        target->claim = open(target->path, O_RDONLY | O_EXCL | O_CLOEXEC);
        target->claimed = target->claim >= 0;
        if (target->claimed)
            continue;
        log_line("cannot open %s exclusively: %s", target->path,
                 errno == EBUSY ? "it is mounted or in other use" : strerror(errno));
        return EXIT_IO_ERROR;
    }
    return EXIT_SUCCESS;
}

void guard_release_devices(struct target_cursor all)
{
    while (next_target(&all)) {
        if (all.target->claimed)
            close(all.target->claim);
        all.target->claimed = false;
    }
}

/* Samples the range. Zeros pass only beside our own data: on their own, they may be the holes of
 * an image whose data the samples have missed. */
static bool holds_foreign_data(struct engine *engine, const struct target *target,
                               enum guard_moment moment)
{
    uint64_t start = target->stamp.offset, end = target->file.size;
    bool stamped = false;
    struct stamp_tag tag;

    /* Before the prefill the target has no range yet, so all of the file counts. */
    if (moment == GUARD_BEFORE_WORKLOAD)
        end = MIN(end, target_end(target));
    if (start >= end)
        return false;
    for (uint64_t i = 0; i < FIRST_PAGES + SPREAD_PAGES; i++) {
        uint64_t offset =
            start +
            (i < FIRST_PAGES ? i * PROBE_SIZE : (end - start) / SPREAD_PAGES * (i - FIRST_PAGES));
        offset -= offset % PROBE_SIZE;
        /* The last few bytes of our own data may have no header in them. */
        if (i > 0 && offset + STAMP_MAX_SECTOR + STAMP_SIZE > end)
            continue;
        enum probe_result result = probe_page(engine, &target->file, offset, &tag);
        if (result == PROBE_FOREIGN || result == PROBE_FAILED)
            return true;
        stamped |= result == PROBE_STAMPED;
    }
    return !stamped;
}

static bool user_agrees(void)
{
    char line[16] = "", word[sizeof line];

    fputs("Write over it? [y/N] ", stderr);
    return fgets(line, sizeof line, stdin) && sscanf(line, "%15s", word) == 1 &&
           (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0);
}

static bool needs_consent(const struct worker *worker, const struct target *target,
                          enum guard_moment moment, bool can_ask)
{
    const struct job *job = &worker->job;
    bool is_prefilled = job->overwrite && !target->file.is_device;
    /* One name may be another disk on each machine, and a rank has no terminal to ask on. */
    bool is_ranks_disk = target->file.sector_size && worker->context->rank.present;

    return job_writes(job) && !job_option_given(job, "rw") && (can_ask || is_ranks_disk) &&
           moment == (is_prefilled ? GUARD_BEFORE_PREFILL : GUARD_BEFORE_WORKLOAD);
}

int guard_ask_before_overwriting(struct target_cursor all, enum guard_moment moment)
{
    bool can_ask = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
    const struct target *named = NULL;
    struct log_limit limit = {0};

    while (next_target(&all)) {
        if (!needs_consent(all.worker, all.target, moment, can_ask) ||
            (named && same_file(named, all.target)) ||
            !holds_foreign_data(all.worker->queue.engine, all.target, moment))
            continue;
        named = all.target;
        log_limited(&limit, "%s holds data that ninepin-verify did not write", named->path);
    }
    if (!named || (can_ask && user_agrees()))
        return EXIT_SUCCESS;
    log_line("nothing was written; to write without being asked, give --rw=write");
    return EXIT_USAGE;
}
