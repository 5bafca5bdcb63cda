#include "client/verify/stage/crosscheck.h"

#include "client/verify/check/namesake.h"

#include <inttypes.h>
#include <stdlib.h>

/* Stamps with the file's name but another path may only mean that it is reached another way now.
 * They are misplaced data if that path is part of this run too, or if the two have changed
 * places. */
static void check_stamped_path(struct worker *worker, struct target *target,
                               struct target_cursor others)
{
    bool misplaced = false;

    if (target->stamp.file == target->id)
        return;
    while (next_target(&others))
        misplaced |= target->stamp.file == others.target->id && !same_file(target, others.target);
    if (!misplaced && !worker->context->server) {
        target->swapped_with = namesake_find_swapped(target->path, &target->stamp);
        misplaced = target->swapped_with;
    }
    if (misplaced)
        verifier_revoke_passed(target, DAMAGE_MISPLACED);
    else
        log_limited(&worker->log_limit,
                    "%s was written by another path; taking it for the same file, or a copy",
                    target->path);
}

/* Stamps with another file name may only mean that the file was copied or renamed. They are
 * misplaced data if this program numbered the name, or if the other file is part of this run
 * too. */
static void check_stamped_name(struct target *target, struct target_cursor others)
{
    uint32_t name = stamp_name(target->stamp.file);
    bool misplaced = target->numbered;

    while (next_target(&others))
        misplaced |= name == stamp_name(others.target->id);
    if (misplaced)
        verifier_revoke_passed(target, DAMAGE_MISPLACED);
    else
        log_line("%s was written under another name; taking it for a copy", target->path);
}

/* The slices and numbered files of one job were written by one run, so a target is stale if one of
 * the others is from a newer run. */
static void check_stamped_run(const struct worker *worker, struct target *target,
                              struct target_cursor others)
{
    if (!worker->job.verify_only)
        return;
    while (next_target(&others)) {
        const struct target *other = others.target;
        if (others.worker->section == worker->section && other->basis == TARGET_STAMPS &&
            other->stamp.run > target->stamp.run &&
            (target->numbered || same_file(target, other)) &&
            stamp_name(other->stamp.file) == stamp_name(other->id)) {
            verifier_revoke_passed(target, DAMAGE_STALE);
            return;
        }
    }
}

void crosscheck_stamps(struct worker *worker, struct target *target, struct target_cursor all)
{
    if (!target->stamp.run) {
        if (bad_ranges_any(&target->bad_ranges) && target->file.size > 0)
            log_line("found no stamp in %s: was it written by ninepin-verify?", target->path);
    } else if (target->mismatched) {
        if (target->found_interval != target->stamp.interval)
            log_line("%s was written with verify_interval=%" PRIu32 ", not %" PRIu32
                     ": check it with that",
                     target->path, target->found_interval, target->stamp.interval);
        else
            log_line("%s was written with another verify_pattern: check it with the same one",
                     target->path);
        bad_ranges_free(&target->bad_ranges);
        worker->mismatched = true;
    } else {
        if (stamp_name(target->stamp.file) == stamp_name(target->id))
            check_stamped_path(worker, target, all);
        else
            check_stamped_name(target, all);
        check_stamped_run(worker, target, all);
    }
}
