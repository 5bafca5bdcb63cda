#include "client/verify/check/placement.h"

#include "client/verify/base/mix.h"
#include "client/verify/base/text.h"
#include "client/verify/config/job_option.h"
#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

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

static const char *name_format(const struct job *job)
{
    return job->filename_format ? job->filename_format : "$jobname.$jobnum.$filenum";
}

static bool clones_share_files(const struct job *job)
{
    return has_filename(job) || !strstr(name_format(job), "$jobnum");
}

size_t target_count(const struct job *job)
{
    if (has_filename_list(job))
        return list_length(job->filename);
    return job->fio && has_filename(job) ? 1 : (size_t)job->files;
}

static void print_formatted_name(FILE *output, const struct job *job, unsigned clone, size_t index)
{
    for (const char *at = name_format(job); *at;) {
        if (text_skip(&at, "$jobname"))
            fputs(job->fio && job->section ? job->section : job->name, output);
        else if (text_skip(&at, "$jobnum"))
            fprintf(output, "%u", clone);
        else if (text_skip(&at, "$filenum"))
            fprintf(output, "%zu", index);
        else
            fputc(*at++, output);
    }
}

static bool is_device(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && (S_ISBLK(status.st_mode) || S_ISCHR(status.st_mode));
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
        print_formatted_name(output, job, clone, index);
    bool gets_ending = given && target_count(job) > 1 && !has_filename_list(job);
    if (gets_ending)
        fprintf(output, ".%zu", index);
    if (fclose(output) == 0) {
        /* With a rank's ending, the name of a device would be that of a new file beside it. */
        bool ranked = rank->present && (job->has_server || !is_device(path));
        target->numbered = !given || gets_ending || ranked;
        target->path = ranked ? rank_path(rank, rank->files, path) : strdup(path);
    }
    free(path);
    return target->path ? 0 : -ENOMEM;
}

/* What the file's size is taken to be: its own, unless filesize says otherwise. From a range, the
 * size follows from the name, so that every clone and every later check finds the same. */
static uint64_t size_of(const struct target *target, const struct job *job)
{
    const struct job_range *range = &job->file_size;
    uint64_t size = target->file.size - MIN(target->prefilled, target->file.size);

    if (!job_option_given(job, "filesize") ||
        (size >= range->least && size <= range->most && job->fio))
        return size;
    uint64_t choices = (range->most - range->least) / job->block_min + 1;
    uint64_t chosen =
        range->least + mix(stamp_file_id(basename(target->path)), 0) % choices * job->block_min;
    return target->file.is_device && size > 0 ? MIN(chosen, size) : chosen;
}

static uint64_t bytes_of(struct job_amount amount, const struct target *target,
                         const struct job *job)
{
    return job_bytes_of(amount, size_of(target, job));
}

/* Where the job starts in the file: at its offset, or else with what was recorded. */
static uint64_t find_start(const struct target *target, const struct job *job)
{
    uint64_t start = target->record_count > 0 ? UINT64_MAX : 0;

    if (job_option_given(job, "offset") || job->offset_increment.value || !job_is_tracked(job))
        return bytes_of(job->offset, target, job);
    for (size_t i = 0; i < target->record_count; i++)
        start = MIN(start, target->records[i]->stamp.offset);
    return start;
}

/* What is free on the file system that the file is in, or will be in. */
static uint64_t free_space(const char *path)
{
    char directory[PATH_MAX];
    struct statvfs space;

    snprintf(directory, sizeof directory, "%.*s.", (int)(basename(path) - path), path);
    if (statvfs(path, &space) != 0 && statvfs(directory, &space) != 0)
        return 0;
    return MIN((uint64_t)space.f_bfree * space.f_frsize, STAMP_MAX_EXTENT / 2);
}

/* Where it ends when no size is given: with what was recorded, or else with the file. */
static uint64_t find_end(const struct target *target, const struct job *job)
{
    uint64_t size = size_of(target, job), end = 0;

    if (job_option_given(job, "filesize"))
        return size;
    if (job->fills_device && job_writes(job) && !target->file.is_device)
        return MIN(size + free_space(target->path), STAMP_MAX_EXTENT);
    if (!job_is_tracked(job))
        return size;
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

static bool takes_slices(const struct job *job)
{
    return clones_share_files(job) && !job->fio && !job_option_given(job, "offset_increment");
}

/* Writers that share a file each get a slice of it, and are checked that way too. */
static uint64_t writer_slices(const struct job *job)
{
    return takes_slices(job) && (job->rw & JOB_WRITES) ? job->clones : 1;
}

/* Readers with a size cannot know how many clones wrote the file. They take the slices that begin
 * within its `extent` bytes, and share those if there are too few. */
static uint64_t reader_slices(const struct target *target, const struct job *job, unsigned clone,
                              uint64_t extent)
{
    uint64_t slices = MAX(1, MIN(job->clones, howmany(extent, target->length)));

    if (!takes_slices(job) || !job_checks(job))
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
    uint64_t size = job_option_given(job, "size") ? bytes_of(job->size, target, job) : DEFAULT_SIZE;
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

/* As in fio, a share of the size is rounded up to whole blocks. */
static uint64_t clone_start(const struct target *target, const struct job *job, unsigned clone)
{
    uint64_t step = bytes_of(job->offset_increment, target, job), start = find_start(target, job);
    bool is_share = job->offset.percent || job->offset_increment.percent;

    if (step > 0 && clone > STAMP_MAX_EXTENT / step)
        return STAMP_MAX_EXTENT;
    start += clone * step;
    if (job->fio && is_share)
        return roundup(start, job->block_min);
    if (!job_is_tracked(job))
        return start;
    return start - start % (is_share ? alignment(target, job) : job->interval);
}

/* fio moves no part of a block, and goes no further than the end of a device. */
static int trim_as_fio(struct target *target, const struct job *job, struct problem *problem)
{
    const struct engine_file *file = &target->file;

    if (file->is_device && file->size > 0)
        target->length = MIN(target->length, file->size - MIN(file->size, target->stamp.offset));
    if (job->verify_only && !job_leaves_gaps(job) && !job_option_given(job, "size"))
        return 0;
    target->length -= target->length % job->block_min;
    if (target->length == 0)
        return REFUSE(problem, "gets less than one block (%" PRIu64 " bytes)", job->block_min);
    return 0;
}

static int check_zones(const struct target *target, const struct job *job, struct problem *problem)
{
    const struct job_split *zones = &job->distribution.zones;
    uint64_t left = target->length;

    for (size_t i = 0; job->distribution.kind == JOB_ZONED_ABSOLUTE && i < zones->count; i++) {
        if (zones->sizes[i] > left)
            return REFUSE(problem, "is smaller than the zones of random_distribution");
        left -= zones->sizes[i];
    }
    return 0;
}

int target_place(struct target *target, const struct job *job, unsigned clone,
                 struct problem *problem)
{
    if (target->file.size > STAMP_MAX_EXTENT)
        return REFUSE(problem, "is said to hold more than 1 EiB");
    uint64_t start = clone_start(target, job, clone), end = find_end(target, job);
    uint64_t extent = end > start ? (end - start) / job->interval * job->interval : 0;
    bool has_file_size = job_option_given(job, "filesize");
    bool sized = job_option_given(job, "size") && (job->size.percent || !has_file_size);

    if (start >= STAMP_MAX_EXTENT)
        return REFUSE(problem, "would reach past 1 EiB: lower size or offset");
    if (!sized && extent == 0 && has_file_size)
        return REFUSE(problem, "gets less than one interval (%" PRIu64 " bytes): raise filesize",
                      job->interval);
    if (!sized && extent == 0 && job->fio && !job->verify_only)
        return REFUSE(problem, "is missing or ends too soon: give a size");
    target->stamp.offset = start;
    int error = sized || (job_writes(job) && end <= start)
                    ? place_by_size(target, job, clone, extent, problem)
                    : place_by_extent(target, job, clone, extent, problem);
    /* fio takes a share of the whole file, and stops at its end. */
    if (job->fio && job->size.percent)
        target->length = MIN(target->length, extent);
    if (!error && job->fio)
        error = trim_as_fio(target, job, problem);
    return error ? error : check_zones(target, job, problem);
}
