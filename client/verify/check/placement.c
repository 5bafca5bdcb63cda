#include "client/verify/check/placement.h"

#include "client/verify/config/job_option.h"
#include "common/base.h"
#include "common/log.h"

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
        end = MAX(end, state_record_end(target->records[i]));
    if (end)
        return end;
    /* A file that we wrote and that ends within an interval has lost the rest of it, so round up. A
     * device may end anywhere, and so may a file that is read without checking. */
    if (target->file.is_device || !(job_checks(job) || job_writes(job)))
        return size - size % job->interval;
    return roundup(size, job->interval);
}

const struct state_record *target_first_record(const struct target *target, const struct job *job)
{
    const struct state_record *record = target_record_at(target, find_start(target, job));

    return record || target->record_count == 0 ? record : target->records[0];
}

/* Writers that share a file each get a slice of it, and are checked that way too. */
static uint64_t writer_slices(const struct job *job)
{
    return has_filename(job) && (job->rw & JOB_WRITES) ? job->clones : 1;
}

/* Readers with a size cannot know how many clones wrote the file. They take the slices that begin
 * within its `extent` bytes, and share those if there are too few. */
static uint64_t reader_slices(const struct target *target, const struct job *job, unsigned clone,
                              uint64_t extent)
{
    uint64_t slices = MAX(1, MIN(job->clones, howmany(extent, target->length)));

    if (!has_filename(job) || !job_checks(job))
        return 1;
    if (clone == 0 && extent > 0 && slices < job->clones)
        log_line("%s holds %" PRIu64 " of %" PRIu64 " slices, which the readers share; to insist "
                 "on all, check with the writer's options and --verify_only",
                 target->path, slices, job->clones);
    return slices;
}

/* What a computed offset or length is a multiple of. Direct I/O needs whole sectors of the device,
 * which may be larger than an interval. */
static uint64_t alignment(const struct target *target, const struct job *job)
{
    uint64_t sector = target->file.sector_size;

    return sector && sector % job->interval == 0 ? sector : job->interval;
}

static int place_by_size(struct target *target, const struct job *job, unsigned clone,
                         uint64_t extent, struct problem *problem)
{
    uint64_t size = job_option_given(job, "size") ? bytes_of(job->size, target) : DEFAULT_SIZE;
    uint64_t unit = job->size.percent || job->direct ? alignment(target, job) : job->interval;

    target->length = size / (job->size.percent ? 1 : target_count(job)) / unit * unit;
    if (target->length == 0)
        return REFUSE(problem, "gets less than one interval (%" PRIu64 " bytes): raise size", unit);
    uint64_t slices =
        job->rw & JOB_WRITES ? writer_slices(job) : reader_slices(target, job, clone, extent);
    if (target->length > (STAMP_MAX_EXTENT - target->stamp.offset) / slices)
        return REFUSE(problem, "would reach past 1 EiB: lower size or offset");
    target->stamp.offset += clone % slices * target->length;
    return 0;
}

static int place_by_extent(struct target *target, const struct job *job, unsigned clone,
                           uint64_t extent, struct problem *problem)
{
    uint64_t slices = writer_slices(job), slice = clone % slices;
    uint64_t unit = alignment(target, job), units = extent / unit;

    if (extent == 0 && !job_checks(job))
        return REFUSE(problem,
                      "has nothing to read: write it first, or give a size and a new name");
    if (slices > MAX(units, 1))
        return REFUSE(problem, "has fewer intervals than there are jobs: give a size");
    uint64_t start = units * slice / slices * unit;
    uint64_t end = slice + 1 == slices ? extent : units * (slice + 1) / slices * unit;
    target->stamp.offset += start;
    target->length = end - start;
    return 0;
}

int target_place(struct target *target, const struct job *job, unsigned clone,
                 struct problem *problem)
{
    if (target->file.size > STAMP_MAX_EXTENT)
        return REFUSE(problem, "is said to hold more than 1 EiB");
    uint64_t unit = job->offset.percent ? alignment(target, job) : job->interval;
    uint64_t start = find_start(target, job) / unit * unit, end = find_end(target, job);
    uint64_t extent = end > start ? (end - start) / job->interval * job->interval : 0;

    target->stamp.offset = start;
    if (job_option_given(job, "size") || (job_writes(job) && end <= start))
        return place_by_size(target, job, clone, extent, problem);
    return place_by_extent(target, job, clone, extent, problem);
}
