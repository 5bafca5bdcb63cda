#include "client/verify/config/job_option.h"

#include "client/verify/config/option_list.h"
#include "client/verify/config/option_value.h"
#include "client/verify/format/pattern.h"
#include "common/base.h"
#include "common/value.h"

#include <ctype.h>
#include <string.h>

static bool same_name(const char *typed, const char *name)
{
    for (; *typed && *name; typed++, name++) {
        if ((*typed == '-' ? '_' : tolower((unsigned char)*typed)) != *name)
            return false;
    }
    return *typed == *name;
}

static const struct option_row *find_option(const char *name)
{
    for (size_t i = 0; i < option_alias_count; i++) {
        if (same_name(name, option_aliases[i].alias))
            name = option_aliases[i].name;
    }
    for (size_t i = 0; i < option_row_count; i++) {
        if (same_name(name, option_rows[i].name))
            return &option_rows[i];
    }
    return NULL;
}

static bool is_switch(const struct option_row *option)
{
    return option->type == OPTION_SWITCH || option->type == OPTION_NEGATION;
}

const char *job_option_name(size_t index, bool *needs_value)
{
    size_t known = option_row_count + option_alias_count;

    if (index >= known + option_ignored_count)
        return NULL;
    if (index >= known) {
        *needs_value = option_ignored[index - known].needs_value;
        return option_ignored[index - known].name;
    }
    const char *name = index < option_row_count ? option_rows[index].name
                                                : option_aliases[index - option_row_count].alias;
    *needs_value = !is_switch(find_option(name));
    return name;
}

bool job_option_given(const struct job *job, const char *name)
{
    const struct option_row *option = find_option(name);

    return option && job->given[option - option_rows];
}

bool job_option_exists(const char *name)
{
    return find_option(name) != NULL;
}

bool job_option_is_ignored(const char *name)
{
    for (size_t i = 0; i < option_ignored_count; i++) {
        if (same_name(name, option_ignored[i].name))
            return true;
    }
    return false;
}

const char *job_option_rw_name(const struct job *job)
{
    const struct option_word *word = find_option("rw")->words;

    while (word->value != job->rw)
        word++;
    return word->text;
}

static int set_complement(const struct option_row *option, const char *value, uint64_t *field,
                          struct problem *problem)
{
    int error = option_value_number(option, value, field, problem);

    *field = option->most - *field;
    return error;
}

static int set_value(struct job *job, const struct option_row *option, const char *value,
                     struct problem *problem)
{
    void *field = (char *)job + option->field;

    switch (option->type) {
    case OPTION_PATTERN:
    case OPTION_PREFIX:
    case OPTION_TEXT:
        *(const char **)field = value;
        return option->type == OPTION_PATTERN ? pattern_check(value, problem) : 0;
    case OPTION_SWITCH:
    case OPTION_NEGATION:
        if (value_parse_switch(value, field) != 0)
            return REFUSE(problem, "%s=%.80s: choose 0 or 1", option->name, value);
        *(bool *)field ^= option->type == OPTION_NEGATION;
        return 0;
    case OPTION_WORD:
        return option_value_word(option, value, field, problem);
    case OPTION_NUMBER:
        return option_value_number(option, value, field, problem);
    case OPTION_COMPLEMENT:
        return set_complement(option, value, field, problem);
    case OPTION_TIME:
        return option_value_time(option, value, SECOND, field, problem);
    case OPTION_SHORT_TIME:
        return option_value_time(option, value, MICROSECOND, field, problem);
    case OPTION_AMOUNT:
        return option_value_amount(option, value, field, problem);
    case OPTION_RANGE:
        return option_value_range(option, value, field, problem);
    case OPTION_RW:
        return option_list_rw(job, option, value, problem);
    case OPTION_DISTRIBUTION:
        return option_list_distribution(job, option, value, problem);
    default:
        return option_list_directions(job, option, value, problem);
    }
}

int job_option_set(struct job *job, const char *name, const char *value, struct problem *problem)
{
    const struct option_row *option = find_option(name);

    if (job_option_is_ignored(name))
        return 0;
    if (!option)
        return REFUSE(problem, "option \"%.80s\" is not supported; --help lists those that are",
                      name);
    if (!value)
        value = is_switch(option) ? "1" : "";
    if (!*value && option->type != OPTION_PREFIX)
        return REFUSE(problem, "%s needs a value", option->name);
    job->given[option - option_rows] = true;
    return set_value(job, option, value, problem);
}
