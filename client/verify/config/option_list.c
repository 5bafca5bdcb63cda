#include "client/verify/config/option_list.h"

#include "client/verify/config/option_value.h"
#include "common/base.h"
#include "common/value.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_LENGTH = 4095,
    FIO_DIRECTIONS = 3, /* the third is trim, which no job here does */
    BLANK = 0,          /* a percentage that is left out */
};

static int copy_text(const struct option_row *option, const char *text, char copy[MAX_LENGTH + 1],
                     struct problem *problem)
{
    if (snprintf(copy, MAX_LENGTH + 1, "%s", text) > MAX_LENGTH)
        return REFUSE(problem, "%s: the value is longer than %d bytes", option->name, MAX_LENGTH);
    return 0;
}

static int read_percent(const struct option_row *option, const char *text, uint64_t *percent,
                        struct problem *problem)
{
    *percent = BLANK;
    if (text && *text && value_parse_number(text, 100, percent) != 0)
        return REFUSE(problem, "%s: \"%.80s\" is not a percentage from 0 to 100", option->name,
                      text);
    return 0;
}

/* Shares what is left of 100% among the blank ones, which may leave a little over. */
static int fill_blanks(const struct option_row *option, uint64_t *percents, size_t count,
                       struct problem *problem)
{
    uint64_t sum = 0, blanks = 0;

    for (size_t i = 0; i < count; i++) {
        sum += percents[i];
        blanks += percents[i] == BLANK;
    }
    if (sum > 100)
        return REFUSE(problem, "%s: the percentages add up to more than 100", option->name);
    for (size_t i = 0; i < count; i++) {
        if (percents[i] == BLANK)
            percents[i] = (100 - sum) / blanks;
    }
    return 0;
}

/* Cuts the next FIRST/SECOND out of a list with colons. `*second` is NULL if there is no slash. */
static int next_pair(const struct option_row *option, char **text, const struct job_split *split,
                     char **first, char **second, struct problem *problem)
{
    char *pair = option_value_next(text, ":");

    if (split->count == JOB_MAX_SHARES)
        return REFUSE(problem, "%s: more than %d parts", option->name, JOB_MAX_SHARES);
    *first = option_value_next(&pair, "/");
    *second = option_value_next(&pair, "");
    return 0;
}

static int read_block_split(const struct option_row *option, char *text, struct job_split *split,
                            struct problem *problem)
{
    int error = 0;

    for (split->count = 0; text && *text; split->count++) {
        char *size, *percent;
        error = next_pair(option, &text, split, &size, &percent, problem);
        if (!error)
            error = option_value_number(option, size, &split->sizes[split->count], problem);
        if (!error)
            error = read_percent(option, percent, &split->percents[split->count], problem);
        if (error)
            return error;
    }
    return fill_blanks(option, split->percents, split->count, problem);
}

static int read_blocks(const struct option_row *option, char *text, struct job_blocks *blocks,
                       bool fio, struct problem *problem)
{
    /* In fio, bssplit wins over bsrange and that over bs. Here the last one given wins. */
    if (!fio)
        *blocks = (struct job_blocks){0};
    if (option->type == OPTION_BLOCK_SPLIT)
        return read_block_split(option, text, &blocks->split, problem);
    if (option->type == OPTION_BLOCK_RANGE) {
        blocks->range = (struct job_range){0};
        return *text ? option_value_range(option, text, &blocks->range, problem) : 0;
    }
    blocks->size = 0;
    return *text ? option_value_number(option, text, &blocks->size, problem) : 0;
}

static int read_direction(struct job *job, const struct option_row *option, const char *part,
                          enum direction direction, struct problem *problem)
{
    char copy[MAX_LENGTH + 1];

    if (option->type != OPTION_NUMBERS) {
        snprintf(copy, sizeof copy, "%s", part);
        return read_blocks(option, copy, &job->blocks[direction], job->fio, problem);
    }
    uint64_t *numbers = (uint64_t *)((char *)job + option->field);
    numbers[direction] = 0;
    return *part ? option_value_number(option, part, &numbers[direction], problem) : 0;
}

int option_list_directions(struct job *job, const struct option_row *option, const char *text,
                           struct problem *problem)
{
    char copy[MAX_LENGTH + 1], *rest = copy;
    const char *part = "";
    int error = copy_text(option, text, copy, problem);

    /* fio's manual parts two ranges with a slash as well. */
    const char *separators = option->type == OPTION_BLOCK_RANGE ? ",/" : ",";
    for (unsigned direction = 0; direction < FIO_DIRECTIONS && !error; direction++) {
        if (rest)
            part = option_value_next(&rest, separators);
        if (direction < DIRECTIONS)
            error = read_direction(job, option, part, direction, problem);
    }
    if (!error && rest)
        return REFUSE(problem, "%s=%.80s: give one value for reads, and one for writes",
                      option->name, text);
    return error;
}

int option_list_rw(struct job *job, const struct option_row *option, const char *text,
                   struct problem *problem)
{
    char copy[MAX_LENGTH + 1], *rest = copy;
    uint64_t distance;
    int error = copy_text(option, text, copy, problem);

    if (!error)
        error = option_value_word(option, option_value_next(&rest, ":"), &job->rw, problem);
    job->skip = 0;
    if (error || !rest)
        return error;
    if (job->rw & JOB_RANDOM)
        return REFUSE(problem, "rw=%.80s: runs of blocks after a random offset are not supported",
                      text);
    const char *skip = option_value_next(&rest, "");
    error = option_value_number(option, skip + (*skip == '-'), &distance, problem);
    if (!error)
        job->skip = *skip == '-' ? -(int64_t)distance : (int64_t)distance;
    return error;
}

static int read_zones(const struct option_row *option, char *text, struct job_distribution *result,
                      struct problem *problem)
{
    struct job_split *zones = &result->zones;
    bool absolute = result->kind == JOB_ZONED_ABSOLUTE;
    uint64_t sum = 0;
    int error = 0;

    for (; text && *text; zones->count++) {
        char *percent, *size;
        error = next_pair(option, &text, zones, &percent, &size, problem);
        if (!error)
            error = read_percent(option, percent, &zones->percents[zones->count], problem);
        if (!error && absolute)
            error =
                option_value_number(option, size ? size : "", &zones->sizes[zones->count], problem);
        else if (!error)
            error = read_percent(option, size, &zones->sizes[zones->count], problem);
        if (error)
            return error;
        sum += zones->percents[zones->count];
    }
    if (sum != 100)
        return REFUSE(problem, "%s: the zones' shares of the I/O must add up to 100", option->name);
    return absolute ? 0 : fill_blanks(option, zones->sizes, zones->count, problem);
}

static int read_parameter(const char *text, struct job_distribution *result,
                          struct problem *problem)
{
    static const struct {
        double fallback, above, below;
        const char *wanted;
    } limits[] = {
        [JOB_ZIPF] = {1.1, 0, 100, "zipf takes one number above 0 and below 100"},
        [JOB_PARETO] = {0.2, 0, 1, "pareto takes one number above 0 and below 1"},
        [JOB_NORMAL] = {0, 0, 100, "normal takes one number from 0 to below 100"},
    };
    char *end;

    result->parameter = limits[result->kind].fallback;
    if (!text)
        return 0;
    if (result->kind == JOB_UNIFORM)
        return REFUSE(problem, "random_distribution: random takes no number");
    double value = strtod(text, &end);
    bool within = (value > limits[result->kind].above && value < limits[result->kind].below) ||
                  value == result->parameter;
    if (end == text || *end || !within)
        return REFUSE(problem, "random_distribution: %s, not \"%.80s\"",
                      limits[result->kind].wanted, text);
    result->parameter = value;
    return 0;
}

int option_list_distribution(struct job *job, const struct option_row *option, const char *text,
                             struct problem *problem)
{
    struct job_distribution *result = &job->distribution;
    char copy[MAX_LENGTH + 1], *rest = copy;
    int error = copy_text(option, text, copy, problem);

    *result = (struct job_distribution){0};
    if (!error)
        error = option_value_word(option, option_value_next(&rest, ":"), &result->kind, problem);
    if (error)
        return error;
    if (result->kind != JOB_ZONED && result->kind != JOB_ZONED_ABSOLUTE)
        return read_parameter(option_value_next(&rest, ""), result, problem);
    if (rest && strchr(rest, ','))
        return REFUSE(problem, "%s: reads and writes share one list of zones here", option->name);
    return read_zones(option, rest, result, problem);
}
