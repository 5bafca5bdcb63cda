#include "client/verify/config/job_option.h"

#include "client/verify/base/units.h"
#include "client/verify/format/pattern.h"
#include "client/verify/format/stamp.h"
#include "common/base.h"
#include "common/value.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum {
    PAIR_SIZE = 64,
};

enum type {
    TEXT,
    PATTERN,
    SWITCH,
    WORD,
    NUMBER,
    TIME,
    AMOUNT,
    BLOCK,
    BLOCKS,
    RATE
};

struct word {
    const char *text;
    unsigned value;
};

static const struct word rw_words[] = {
    {"write", JOB_WRITES},
    {"read", JOB_READS},
    {"randwrite", JOB_WRITES | JOB_RANDOM},
    {"randread", JOB_READS | JOB_RANDOM},
    {"rw", JOB_READS | JOB_WRITES},
    {"readwrite", JOB_READS | JOB_WRITES},
    {"randrw", JOB_READS | JOB_WRITES | JOB_RANDOM},
    {NULL, 0},
};
static const struct word engine_words[] = {
    {"psync", JOB_PSYNC},
    {"libaio", JOB_LIBAIO},
    {"io_uring", JOB_IO_URING},
    {"null", JOB_NULL},
    {NULL, 0},
};
static const struct word verify_words[] = {
    {"crc32c", 1}, {"crc32c-intel", 1}, {"meta", 1}, {"none", 0}, {"0", 0}, {NULL, 0},
};
static const struct word fallocate_words[] = {
    {"native", 1}, {"keep", 1}, {"1", 1}, {"none", 0}, {"0", 0}, {NULL, 0},
};
static const struct word error_words[] = {
    {"none", 0},
    {"read", JOB_READ_ERRORS},
    {"write", JOB_WRITE_ERRORS},
    {"io", JOB_READ_ERRORS | JOB_WRITE_ERRORS},
    {"verify", JOB_BAD_DATA},
    {"all", JOB_READ_ERRORS | JOB_WRITE_ERRORS | JOB_BAD_DATA},
    {"0", 0},
    {"1", JOB_READ_ERRORS | JOB_WRITE_ERRORS | JOB_BAD_DATA},
    {NULL, 0},
};

#define FIELD(member) .field = offsetof(struct job, member)

static const struct option {
    const char *name;
    enum type type;
    size_t field;
    uint64_t least, most;
    const struct word *words;
} options[] = {
    {"name", TEXT, FIELD(name)},
    {"filename", TEXT, FIELD(filename)},
    {"directory", TEXT, FIELD(directory)},
    {"rw", WORD, FIELD(rw), .words = rw_words},
    {"rwmixread", NUMBER, FIELD(read_percent), 0, 100},
    {"bs", BLOCK, FIELD(block_min), STAMP_SECTOR, JOB_MAX_BLOCK},
    {"bsrange", BLOCKS, FIELD(block_min), STAMP_SECTOR, JOB_MAX_BLOCK},
    {"size", AMOUNT, FIELD(size), 1, STAMP_MAX_EXTENT},
    {"offset", AMOUNT, FIELD(offset), 0, STAMP_MAX_EXTENT},
    {"ioengine", WORD, FIELD(engine), .words = engine_words},
    {"iodepth", NUMBER, FIELD(depth), 1, JOB_MAX_DEPTH},
    {"iodepth_low", NUMBER, FIELD(depth_low), 0, JOB_MAX_DEPTH},
    {"numjobs", NUMBER, FIELD(clones), 1, 1024},
    {"nrfiles", NUMBER, FIELD(files), 1, 16384},
    {"loops", NUMBER, FIELD(loops), 1, UINT32_MAX},
    {"runtime", TIME, FIELD(runtime)},
    {"time_based", SWITCH, FIELD(time_based)},
    {"stonewall", SWITCH, FIELD(stonewall)},
    {"rate", RATE, FIELD(rate), 0, UINT64_MAX},
    {"direct", SWITCH, FIELD(direct)},
    {"fallocate", WORD, FIELD(fallocate), .words = fallocate_words},
    {"fsync", NUMBER, FIELD(fsync), 0, UINT32_MAX},
    {"end_fsync", SWITCH, FIELD(end_fsync)},
    {"randseed", NUMBER, FIELD(seed), 0, UINT64_MAX},
    {"do_verify", SWITCH, FIELD(do_verify)},
    {"verify", WORD, FIELD(verify), .words = verify_words},
    {"verify_only", SWITCH, FIELD(verify_only)},
    {"verify_pattern", PATTERN, FIELD(pattern)},
    {"verify_interval", NUMBER, FIELD(interval), STAMP_SECTOR, JOB_MAX_BLOCK},
    {"verify_backlog", NUMBER, FIELD(backlog), 0, UINT64_MAX},
    {"verify_dump", SWITCH, FIELD(dump)},
    {"continue_on_error", WORD, FIELD(tolerated), .words = error_words},
    {"refill", SWITCH, FIELD(refill)},
};
static_assert(ARRAY_LENGTH(options) <= 64, "job.given has a bit for each");

static const struct {
    const char *alias, *name;
} aliases[] = {
    {"readwrite", "rw"},
    {"blocksize", "bs"},
    {"blocksize_range", "bsrange"},
    {"wait_for_previous", "stonewall"},
};

/* These tune fio's own reporting or threading, and change no I/O. The command line must know which
 * take a value, or it would take that for the file to write over. */
static const struct {
    const char *name;
    bool needs_value;
} ignored[] = {
    {"thread", false},
    {"group_reporting", false},
    {"new_group", false},
    {"description", true},
    {"stats", false},
    {"unified_rw_reporting", true},
    {"bwavgtime", true},
    {"iopsavgtime", true},
    {"clat_percentiles", false},
    {"lat_percentiles", false},
    {"slat_percentiles", false},
    {"percentile_list", true},
    {"significant_figures", true},
    {"unit_base", true},
    {"disable_lat", false},
    {"disable_clat", false},
    {"disable_slat", false},
    {"disable_bw", false},
    {"disable_bw_measurement", false},
    {"disk_util", false},
    {"gtod_reduce", false},
    {"gtod_cpu", true},
    {"clocksource", true},
    {"write_bw_log", true},
    {"write_lat_log", true},
    {"write_iops_log", true},
    {"write_hist_log", true},
    {"log_avg_msec", true},
    {"log_hist_msec", true},
    {"log_max_value", false},
    {"log_offset", false},
    {"log_unix_epoch", false},
    {"per_job_logs", false},
    {"cpus_allowed", true},
    {"cpus_allowed_policy", true},
    {"cpumask", true},
    {"numa_cpu_nodes", true},
    {"nice", true},
    {"verify_async", true},
    {"verify_async_cpus", true},
    {"log_entries", true},
    {"log_hist_coarseness", true},
    {"log_compression", true},
    {"log_compression_cpus", true},
    {"log_store_compressed", false},
    {"log_prio", false},
    {"numa_mem_policy", true},
};

static bool same_name(const char *typed, const char *name)
{
    for (; *typed && *name; typed++, name++) {
        if ((*typed == '-' ? '_' : tolower((unsigned char)*typed)) != *name)
            return false;
    }
    return *typed == *name;
}

static const struct option *find_option(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(aliases); i++) {
        if (same_name(name, aliases[i].alias))
            name = aliases[i].name;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++) {
        if (same_name(name, options[i].name))
            return &options[i];
    }
    return NULL;
}

const char *job_option_name(size_t index, bool *needs_value)
{
    size_t known = ARRAY_LENGTH(options) + ARRAY_LENGTH(aliases);

    if (index >= known + ARRAY_LENGTH(ignored))
        return NULL;
    if (index >= known) {
        *needs_value = ignored[index - known].needs_value;
        return ignored[index - known].name;
    }
    const char *name = index < ARRAY_LENGTH(options) ? options[index].name
                                                     : aliases[index - ARRAY_LENGTH(options)].alias;
    *needs_value = find_option(name)->type != SWITCH;
    return name;
}

bool job_option_given(const struct job *job, const char *name)
{
    const struct option *option = find_option(name);

    return option && job->given >> (option - options) & 1;
}

bool job_option_is_ignored(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++) {
        if (same_name(name, ignored[i].name))
            return true;
    }
    return false;
}

const char *job_option_rw_name(const struct job *job)
{
    const struct word *word = rw_words;

    while (word->value != job->rw)
        word++;
    return word->text;
}

static int set_word(const struct option *option, const char *value, unsigned *field,
                    struct problem *problem)
{
    char choices[128] = "";

    for (const struct word *word = option->words; word->text; word++) {
        if (strcasecmp(value, word->text) == 0) {
            *field = word->value;
            return 0;
        }
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", word->text);
    }
    return REFUSE(problem, "%s=%.80s: choose from %s", option->name, value, choices);
}

static int set_number(const struct option *option, const char *value, uint64_t *field,
                      struct problem *problem)
{
    int error = units_parse_size(value, field);

    if (error == -EINVAL)
        return REFUSE(problem, "%s: \"%.80s\" is not one whole number, such as 16, 64k or 2g",
                      option->name, value);
    if (error || *field < option->least || *field > option->most)
        return REFUSE(problem, "%s: %.80s is out of range (%" PRIu64 " to %" PRIu64 ")",
                      option->name, value, option->least, option->most);
    return 0;
}

/* Two numbers, or one that stands for both. An empty half is 0. */
static int set_pair(const struct option *option, const char *value, const char *separators,
                    uint64_t pair[2], struct problem *problem)
{
    size_t cut = strcspn(value, separators);
    const char *second = value[cut] ? value + cut + 1 + strspn(value + cut + 1, " ") : value;
    char first[PAIR_SIZE];

    if (cut >= sizeof first)
        return set_number(option, value, pair, problem);
    while (cut > 0 && value[cut - 1] == ' ')
        cut--;
    snprintf(first, sizeof first, "%.*s", (int)cut, value);
    int error = set_number(option, *first ? first : "0", &pair[0], problem);
    if (error)
        return error;
    return set_number(option, *second ? second : "0", &pair[1], problem);
}

static int set_blocks(struct job *job, const struct option *option, const char *value,
                      struct problem *problem)
{
    uint64_t pair[2] = {0};

    if (strpbrk(value, ",/"))
        return REFUSE(problem, "%s=%.80s: reads and writes share one size here; drop the list",
                      option->name, value);
    int error = set_pair(option, value, option->type == BLOCKS ? "-:" : "", pair, problem);
    job->block_min = MIN(pair[0], pair[1]);
    job->block_max = MAX(pair[0], pair[1]);
    return error;
}

static int set_amount(const struct option *option, const char *value, struct job_amount *field,
                      struct problem *problem)
{
    size_t digits = strspn(value, "0123456789");
    char share[PAIR_SIZE];

    field->percent = strcmp(value + digits, "%") == 0;
    if (!field->percent)
        return set_number(option, value, &field->value, problem);
    snprintf(share, sizeof share, "%.*s", (int)digits, value);
    if (value_parse_number(share, 100, &field->value) != 0 || field->value < option->least)
        return REFUSE(problem, "%s=%.80s: a share goes up to 100%%", option->name, value);
    return 0;
}

static int set_value(struct job *job, const struct option *option, const char *value,
                     struct problem *problem)
{
    void *field = (char *)job + option->field;

    switch (option->type) {
    case PATTERN:
    case TEXT:
        *(const char **)field = value;
        return option->type == PATTERN ? pattern_check(value, problem) : 0;
    case SWITCH:
        if (value_parse_switch(value, field) != 0)
            return REFUSE(problem, "%s=%.80s: choose 0 or 1", option->name, value);
        return 0;
    case WORD:
        return set_word(option, value, field, problem);
    case NUMBER:
        return set_number(option, value, field, problem);
    case TIME:
        if (units_parse_time(value, field) != 0)
            return REFUSE(problem, "%s: \"%.80s\" is not a time such as 30, 500ms, 10m or 2h",
                          option->name, value);
        return 0;
    case AMOUNT:
        return set_amount(option, value, field, problem);
    case RATE:
        return set_pair(option, value, ",", field, problem);
    default:
        return set_blocks(job, option, value, problem);
    }
}

int job_option_set(struct job *job, const char *name, const char *value, struct problem *problem)
{
    const struct option *option = find_option(name);

    if (job_option_is_ignored(name))
        return 0;
    if (!option)
        return REFUSE(problem, "option \"%.80s\" is not supported; --help lists those that are",
                      name);
    if (!value && option->type == SWITCH)
        value = "1";
    if (!value || !*value)
        return REFUSE(problem, "%s needs a value", option->name);
    job->given |= UINT64_C(1) << (option - options);
    return set_value(job, option, value, problem);
}
