#include "client/verify/config/job_option.h"

#include "client/verify/base/units.h"
#include "client/verify/config/option_table.h"
#include "client/verify/format/pattern.h"
#include "common/base.h"
#include "common/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum {
    PAIR_SIZE = 64,
};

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

static int set_word(const struct option_row *option, const char *value, unsigned *field,
                    struct problem *problem)
{
    char choices[256] = "";

    for (const struct option_word *word = option->words; word->text; word++) {
        if (strcasecmp(value, word->text) == 0) {
            *field = word->value;
            return 0;
        }
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", word->text);
    }
    return REFUSE(problem, "%s=%.80s: choose from %s", option->name, value, choices);
}

static int set_number(const struct option_row *option, const char *value, uint64_t *field,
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
static int set_pair(const struct option_row *option, const char *value, const char *separators,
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

static int set_blocks(struct job *job, const struct option_row *option, const char *value,
                      struct problem *problem)
{
    uint64_t pair[2] = {0};

    if (strpbrk(value, ",/"))
        return REFUSE(problem, "%s=%.80s: reads and writes share one size here; drop the list",
                      option->name, value);
    int error = set_pair(option, value, option->type == OPTION_BLOCKS ? "-:" : "", pair, problem);
    job->block_min = MIN(pair[0], pair[1]);
    job->block_max = MAX(pair[0], pair[1]);
    return error;
}

static int set_range(const struct option_row *option, const char *value, struct job_range *field,
                     struct problem *problem)
{
    uint64_t pair[2] = {0};
    int error = set_pair(option, value, "-:", pair, problem);

    *field = (struct job_range){MIN(pair[0], pair[1]), MAX(pair[0], pair[1])};
    return error;
}

static int set_amount(const struct option_row *option, const char *value, struct job_amount *field,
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
        return set_word(option, value, field, problem);
    case OPTION_NUMBER:
        return set_number(option, value, field, problem);
    case OPTION_TIME:
        if (units_parse_time(value, field) != 0)
            return REFUSE(problem, "%s: \"%.80s\" is not a time such as 30, 500ms, 10m or 2h",
                          option->name, value);
        return 0;
    case OPTION_AMOUNT:
        return set_amount(option, value, field, problem);
    case OPTION_RANGE:
        return set_range(option, value, field, problem);
    case OPTION_RATE:
        return set_pair(option, value, ",", field, problem);
    default:
        return set_blocks(job, option, value, problem);
    }
}

int job_option_set(struct job *job, const char *name, const char *value, struct problem *problem)
{
    const struct option_row *option = find_option(name);

    if (job_option_is_ignored(name))
        return 0;
    if (!option || option->unbuilt)
        return REFUSE(problem, "option \"%.80s\" is not supported; --help lists those that are",
                      name);
    if (!value)
        value = is_switch(option) ? "1" : "";
    if (!*value && option->type != OPTION_PREFIX)
        return REFUSE(problem, "%s needs a value", option->name);
    job->given[option - option_rows] = true;
    return set_value(job, option, value, problem);
}
