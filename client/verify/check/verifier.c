#include "client/verify/check/verifier.h"

#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>

enum {
    MAX_DUMPS = 16
};

void checker_recall(struct target *target, enum finding_kind kind)
{
    const struct ledger *ledger = &target->ledger;
    uint64_t interval = target->stamp.interval;

    for (uint64_t first = ledger->touched.first, end; first < ledger->touched.end; first = end) {
        uint64_t offset = target->stamp.offset + first * interval;
        end = ledger_run_end(ledger, first, ledger->touched.end);
        if (ledger_get(ledger, first).generation)
            findings_add(&target->findings, &(struct finding){.offset = offset,
                                                              .length = (end - first) * interval,
                                                              .kind = kind,
                                                              .first_bad = offset,
                                                              .meant_file = target->stamp.file,
                                                              .meant_offset = offset});
    }
    ledger_clear(&target->ledger);
}

static bool outranks(const struct stamp *found, const struct stamp *held, uint64_t own_file)
{
    bool found_is_own = stamp_name(found->file) == stamp_name(own_file);
    bool held_is_own = stamp_name(held->file) == stamp_name(own_file);

    if (!held->run)
        return true;
    if (found_is_own != held_is_own)
        return found_is_own;
    if (found->run != held->run)
        return found->run > held->run;
    return found->file == own_file && held->file != own_file;
}

/* Returns whether the interval's stamp has changed what the file is taken for. */
static bool consider(struct target *target, uint64_t offset, const uint8_t *data)
{
    struct stamp found, *held = &target->stamp;

    if (!stamp_decode(&found, data) || found.offset != offset || !found.run ||
        !outranks(&found, held, stamp_file_id(target->path)))
        return false;
    bool elsewhere = stamp_name(found.file) != stamp_name(held->file) || found.run == held->run;
    checker_recall(target, elsewhere ? FINDING_MISPLACED : FINDING_STALE);
    held->run = found.run;
    held->file = found.file;
    target->found_generation = 0;
    target->found_pattern = found.pattern;
    target->found_interval = found.interval;
    return true;
}

void checker_identify(struct target *target, uint64_t offset, const uint8_t *data, uint64_t length)
{
    for (uint64_t at = 0; at + STAMP_SECTOR <= length; at += STAMP_SECTOR) {
        struct stamp found;
        consider(target, offset + at, data + at);
        if (stamp_decode(&found, data + at) && found.run == target->stamp.run)
            target->found_generation = MAX(target->found_generation, found.generation);
    }
}

void checker_expect_loops(struct target *target, uint64_t loops)
{
    if (target->found_generation >= loops)
        target->stamp.generation = loops;
    else if (target->found_generation > 0)
        log_line("%s shows %" PRIu64 " of %" PRIu64
                 " loops; taking it that the writer was cut short, "
                 "which only --state could tell",
                 target->path, target->found_generation, loops);
}

bool checker_is_mismatched(const struct target *target)
{
    return target->basis == TARGET_STAMPS && target->stamp.run &&
           (target->found_pattern != target->stamp.pattern ||
            target->found_interval != target->stamp.interval);
}

static void dump(const struct target *target, uint64_t offset, const char *what,
                 const uint8_t *data)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.200s.%" PRIu64 ".%s", basename(target->path), offset, what);
    FILE *output = fopen(path, "we");
    bool written = output && fwrite(data, target->stamp.interval, 1, output) == 1;
    if ((output && fclose(output) != 0) || !written)
        log_line("cannot dump to %s: %s", path, strerror(errno));
}

static void note(struct target *target, const struct finding *finding)
{
    bool unsynced =
        target->basis == TARGET_LEDGER &&
        !ledger_get(&target->ledger, target_span(target, finding->offset, 0).first).synced;

    findings_add(unsynced ? &target->suspicions : &target->findings, finding);
    target->suspected_bytes += unsynced ? finding->length : 0;
}

static enum judge_verdict examine(struct checker *checker, struct target *target,
                                  struct target_expectation *expected, const uint8_t *data)
{
    uint64_t offset = expected->stamp.offset;
    struct finding finding;

    if (target->basis == TARGET_STAMPS) {
        if (consider(target, offset, data))
            target_expects(target, offset, expected);
        if (checker_is_mismatched(target))
            return JUDGE_OLD;
    }
    enum judge_verdict verdict =
        judge_examine(&checker->judge, data, &expected->stamp, expected->rule, &finding);
    if (verdict != JUDGE_BAD)
        return verdict;
    if (!target->stamp.run && target->basis == TARGET_STAMPS)
        finding.bits = 0;
    note(target, &finding);
    if (checker->dump && checker->dumps < MAX_DUMPS) {
        checker->dumps++;
        dump(target, offset, "received", data);
        dump(target, offset, "expected", checker->judge.expected);
    }
    return JUDGE_BAD;
}

/* `data` is NULL if the file ends before the interval does. */
static enum judge_verdict check_interval(struct checker *checker, struct target *target,
                                         uint64_t offset, const uint8_t *data)
{
    struct target_expectation expected;

    if (!target_expects(target, offset, &expected) || (!data && expected.rule == JUDGE_OPTIONAL))
        return JUDGE_OLD;
    if (!data) {
        note(target, &(struct finding){.offset = offset,
                                       .length = target->stamp.interval,
                                       .kind = FINDING_MISSING,
                                       .first_bad = offset});
        return JUDGE_BAD;
    }
    enum judge_verdict verdict =
        judge_matches(&checker->judge, data, &expected.stamp, expected.rule)
            ? JUDGE_GOOD
            : examine(checker, target, &expected, data);
    if (target->basis == TARGET_STAMPS && verdict != JUDGE_BAD)
        ledger_note_write(&target->ledger, target_span(target, offset, target->stamp.interval), 1);
    return verdict;
}

void checker_check(struct checker *checker, struct target *target, uint64_t offset, uint64_t length,
                   const uint8_t *data, uint64_t present)
{
    uint64_t interval = target->stamp.interval;

    for (uint64_t at = 0; at < length; at += interval) {
        const uint8_t *whole = at + interval <= present ? data + at : NULL;
        if (check_interval(checker, target, offset + at, whole) == JUDGE_OLD)
            checker->unchecked_bytes += interval;
        else
            checker->checked_bytes += interval;
    }
}

void checker_confirm_suspicions(struct target *target)
{
    findings_move(&target->findings, &target->suspicions);
    target->suspected_bytes = 0;
}

void checker_drop_suspicions(struct checker *checker, struct target *target)
{
    checker->checked_bytes -= target->suspected_bytes;
    checker->unchecked_bytes += target->suspected_bytes;
    findings_free(&target->suspicions);
    target->suspected_bytes = 0;
}

void checker_blame_memory(struct target *target, const struct pool *pool, bool pattern_spoiled)
{
    for (size_t i = 0; i < target->findings.count; i++) {
        struct finding *finding = &target->findings.items[i];
        uint32_t place = (uint32_t)(finding->first_bad % target->stamp.interval);
        if (finding->kind == FINDING_CORRUPT &&
            (pool_is_spoiled_at(pool, place) || pattern_spoiled))
            finding->kind = FINDING_MEMORY;
    }
}
