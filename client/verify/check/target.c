#include "client/verify/check/target.h"

#include "client/verify/config/job_option.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_SIZE (64 * MIB)

/* fio separates names with colons, and writes a colon in a name as \: */
static size_t list_length(const char *list)
{
    size_t count = 1;

    for (const char *at = list; *at; at++)
        count += *at == ':' && (at == list || at[-1] != '\\');
    return count;
}

static void print_item(FILE *output, const char *list, size_t index)
{
    for (size_t item = 0; *list; list++) {
        bool escaped = list[0] == '\\' && list[1] == ':';
        list += escaped;
        if (*list == ':' && !escaped)
            item++;
        else if (item == index)
            fputc(*list, output);
    }
}

static bool has_filename_list(const struct job *job)
{
    return !job->operand && job->filename && list_length(job->filename) > 1;
}

static bool has_filename(const struct job *job)
{
    return job->operand || job->filename;
}

size_t target_count(const struct job *job)
{
    return has_filename_list(job) ? list_length(job->filename) : (size_t)job->files;
}

int target_name(struct target *target, const struct job *job, unsigned clone, size_t index,
                const struct rank *rank)
{
    const char *given = job->operand ? job->operand : job->filename;
    char *path = NULL;
    size_t length;
    FILE *output = open_memstream(&path, &length);

    if (!output)
        return -ENOMEM;
    if (job->directory && !(given && *given == '/')) {
        print_item(output, job->directory, given ? 0 : clone % list_length(job->directory));
        fputc('/', output);
    }
    if (job->operand)
        fputs(job->operand, output);
    else if (job->filename)
        print_item(output, job->filename, has_filename_list(job) ? index : 0);
    else
        fprintf(output, "%s.%u", job->name, clone);
    target->numbered = !given || (job->files > 1 && !has_filename_list(job));
    if (target->numbered)
        fprintf(output, ".%zu", index);
    target->numbered |= rank->present;
    if (fclose(output) == 0)
        target->path = rank_path(rank, rank->files, path);
    free(path);
    return target->path ? 0 : -ENOMEM;
}

static uint64_t record_end(const struct state_record *record)
{
    return record->stamp.offset + record->length;
}

/* The path that the state knows the target by: its own or else, for a file that is now reached
 * another way, the only one that ends in the same name. NULL if there is none. */
static const char *recorded_path(const struct target *target, const struct state *state)
{
    const struct state_record *record;
    const char *similar = NULL;
    bool ambiguous = false;

    TAILQ_FOREACH (record, &state->records, link) {
        if (strcmp(record->path, target->path) == 0)
            return record->path;
        if (target->basis == TARGET_WRITTEN ||
            strcmp(basename(record->path), basename(target->path)) != 0)
            continue;
        ambiguous |= similar && strcmp(similar, record->path) != 0;
        similar = record->path;
    }
    return ambiguous ? NULL : similar;
}

int target_find_records(struct target *target, struct state *state)
{
    const char *path = recorded_path(target, state);
    struct state_record *record;

    if (!path)
        return 0;
    TAILQ_FOREACH (record, &state->records, link) {
        if (strcmp(record->path, path) != 0)
            continue;
        /* Drop the earlier records that this one covers completely. */
        size_t kept = 0;
        for (size_t i = 0; i < target->record_count; i++) {
            struct state_record *earlier = target->records[i];
            if (earlier->stamp.offset < record->stamp.offset ||
                record_end(earlier) > record_end(record))
                target->records[kept++] = earlier;
            else
                earlier->used = true;
        }
        struct state_record **grown =
            reallocarray(target->records, kept + 1, sizeof(struct state_record *));
        if (!grown)
            return -ENOMEM;
        grown[kept] = record;
        target->records = grown;
        target->record_count = kept + 1;
    }
    return 0;
}

static uint64_t bytes_of(struct job_amount amount, const struct target *target)
{
    uint64_t size = target->file.size;

    return amount.percent ? size / 100 * amount.value + size % 100 * amount.value / 100
                          : amount.value;
}

/* Where the job starts in the file: at its offset, or else with what was recorded. */
static uint64_t find_start(const struct target *target, const struct job *job)
{
    uint64_t start = target->record_count > 0 ? UINT64_MAX : 0;

    if (job_option_given(job, "offset"))
        return bytes_of(job->offset, target);
    for (size_t i = 0; i < target->record_count; i++)
        start = MIN(start, target->records[i]->stamp.offset);
    return start;
}

/* Where it ends when no size is given: with what was recorded, or else with the file. */
static uint64_t find_end(const struct target *target, const struct job *job)
{
    uint64_t size = target->file.size, end = 0;

    for (size_t i = 0; i < target->record_count; i++)
        end = MAX(end, record_end(target->records[i]));
    if (end)
        return end;
    /* A file that we wrote and that ends within an interval has lost the rest of it, so round up. A
     * device may end anywhere, and so may a file that is read without checking. */
    if (target->file.is_device || !(job_checks(job) || job_writes(job)))
        return size - size % job->interval;
    return roundup(size, job->interval);
}

static const struct state_record *record_at(const struct target *target, uint64_t offset)
{
    for (size_t i = target->record_count; i-- > 0;) {
        const struct state_record *record = target->records[i];
        if (offset >= record->stamp.offset && offset < record_end(record))
            return record;
    }
    return NULL;
}

const struct state_record *target_first_record(const struct target *target, const struct job *job)
{
    const struct state_record *record = record_at(target, find_start(target, job));

    return record || target->record_count == 0 ? record : target->records[0];
}

int target_place(struct target *target, const struct job *job, unsigned clone,
                 struct problem *problem)
{
    /* Writers that share a file each get a slice of it, and are checked that way too. */
    uint64_t slices = has_filename(job) && (job->rw & JOB_WRITES) ? job->clones : 1;
    uint64_t slice = slices > 1 ? clone : 0, interval = job->interval;
    bool sized = job_option_given(job, "size");

    if (target->file.size > STAMP_MAX_EXTENT)
        return REFUSE(problem, "is said to hold more than 1 EiB");
    uint64_t start = find_start(target, job) / interval * interval, end = find_end(target, job);
    if (sized || (job_writes(job) && end <= start)) {
        uint64_t size = sized ? bytes_of(job->size, target) : DEFAULT_SIZE;
        target->length = size / (job->size.percent ? 1 : target_count(job)) / interval * interval;
        if (target->length == 0)
            return REFUSE(problem, "gets less than one interval (%" PRIu64 " bytes): raise size",
                          interval);
        if (target->length > (STAMP_MAX_EXTENT - start) / slices)
            return REFUSE(problem, "would reach past 1 EiB: lower size or offset");
        target->stamp.offset = start + slice * target->length;
    } else {
        uint64_t intervals = end > start ? (end - start) / interval : 0;
        if (intervals == 0 && !job_checks(job))
            return REFUSE(problem,
                          "has nothing to read: write it first, or give a size and a new name");
        if (slices > MAX(intervals, 1))
            return REFUSE(problem, "has fewer intervals than there are jobs: give a size");
        target->stamp.offset = start + intervals * slice / slices * interval;
        target->length = start + intervals * (slice + 1) / slices * interval - target->stamp.offset;
    }
    return 0;
}

void target_free(struct target *target)
{
    generation_map_free(&target->generations);
    bad_ranges_free(&target->bad_ranges);
    bad_ranges_free(&target->pending_ranges);
    free(target->records);
    free(target->path);
}

struct interval_span target_span(const struct target *target, uint64_t offset, uint64_t length)
{
    uint64_t interval = target->stamp.interval, first = (offset - target->stamp.offset) / interval;

    return (struct interval_span){first, first + length / interval};
}

static bool records_expect(const struct target *target, uint64_t offset,
                           struct target_expectation *expectation)
{
    const struct state_record *record = record_at(target, offset);

    if (!record)
        return false;
    struct state_range range = state_range_at(record, offset);
    uint64_t least = target->basis == TARGET_WRITTEN ? range.written : range.durable;
    expectation->stamp = record->stamp;
    expectation->stamp.offset = offset;
    expectation->stamp.generation = least;
    expectation->rule = least ? COMPARE_AT_LEAST : COMPARE_OPTIONAL;
    return !range.unknown && (least || offset < target->file.size);
}

bool target_expects(const struct target *target, uint64_t offset,
                    struct target_expectation *expectation)
{
    if (target->basis == TARGET_WRITTEN || target->basis == TARGET_DURABLE)
        return records_expect(target, offset, expectation);
    *expectation = (struct target_expectation){target->stamp, COMPARE_WHOLE};
    expectation->stamp.offset = offset;
    if (target->basis == TARGET_OWN_WRITES) {
        expectation->stamp.generation =
            generation_map_get(&target->generations, target_span(target, offset, 0).first)
                .generation;
        expectation->rule = COMPARE_EXACT;
    }
    return expectation->stamp.generation > 0;
}
