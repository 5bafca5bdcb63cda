#include "client/verify/stage/guard.h"

#include "client/verify/config/job_option.h"
#include "client/verify/engine/probe.h"
#include "common/base.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Partition tables and superblocks lie within so many pages of the start. */
    FIRST_PAGES = 32,
    SPREAD_PAGES = 16,
};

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
static bool holds_foreign_data(struct engine *engine, const struct target *target)
{
    uint64_t start = target->stamp.offset, end = MIN(target_end(target), target->file.size);
    bool stamped = false;
    struct stamp_tag tag;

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

int guard_ask_before_overwriting(struct target_cursor all)
{
    const struct target *named = NULL;
    struct log_limit limit = {0};

    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return EXIT_SUCCESS;
    while (next_target(&all)) {
        const struct job *job = &all.worker->job;
        if (!job_writes(job) || job_option_given(job, "rw") ||
            (named && same_file(named, all.target)) ||
            !holds_foreign_data(all.worker->queue.engine, all.target))
            continue;
        named = all.target;
        log_limited(&limit, "%s holds data that ninepin-verify did not write", named->path);
    }
    if (!named || user_agrees())
        return EXIT_SUCCESS;
    log_line("nothing was written; to write without being asked, give --rw=write");
    return EXIT_USAGE;
}
