#include "client/verify/config/option_value.h"

#include "client/verify/base/units.h"
#include "common/base.h"
#include "common/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum {
    NUMBERS_SIZE = 256,
};

int option_value_word(const struct option_row *option, const char *text, unsigned *value,
                      struct problem *problem)
{
    char choices[256] = "";

    for (const struct option_word *word = option->words; word->text; word++) {
        if (strcasecmp(text, word->text) == 0) {
            *value = word->value;
            return 0;
        }
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", word->text);
    }
    return REFUSE(problem, "%s=%.80s: choose from %s", option->name, text, choices);
}

int option_value_number(const struct option_row *option, const char *text, uint64_t *value,
                        struct problem *problem)
{
    int error = units_parse_size(text, value);

    if (error == -EINVAL)
        return REFUSE(problem, "%s: \"%.80s\" is not one whole number, such as 16, 64k or 2g",
                      option->name, text);
    if (error || *value < option->least || *value > option->most)
        return REFUSE(problem, "%s: %.80s is out of range (%" PRIu64 " to %" PRIu64 ")",
                      option->name, text, option->least, option->most);
    return 0;
}

char *option_value_next(char **text, const char *separators)
{
    char *part = strsep(text, separators);

    if (!part)
        return NULL;
    part += strspn(part, " \t");
    for (char *end = part + strlen(part); end > part && isblank((unsigned char)end[-1]); end--)
        end[-1] = '\0';
    return part;
}

int option_value_range(const struct option_row *option, const char *text, struct job_range *value,
                       struct problem *problem)
{
    char copy[NUMBERS_SIZE], *rest = copy;
    uint64_t ends[2] = {0};

    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return REFUSE(problem, "%s: \"%.80s\" is too long for a range", option->name, text);
    /* A sum in parentheses may have a minus of its own. */
    const char *first = option_value_next(&rest, *copy == '(' ? ":" : "-:");
    const char *second = rest ? option_value_next(&rest, "") : first;
    int error = option_value_number(option, first, &ends[0], problem);
    if (!error)
        error = option_value_number(option, second, &ends[1], problem);
    *value = (struct job_range){MIN(ends[0], ends[1]), MAX(ends[0], ends[1])};
    return error;
}

int option_value_amount(const struct option_row *option, const char *text, struct job_amount *value,
                        struct problem *problem)
{
    size_t digits = strspn(text, "0123456789");
    char share[NUMBERS_SIZE];

    value->percent = strcmp(text + digits, "%") == 0;
    if (!value->percent)
        return option_value_number(option, text, &value->value, problem);
    snprintf(share, sizeof share, "%.*s", (int)digits, text);
    if (value_parse_number(share, 100, &value->value) != 0 || value->value < option->least)
        return REFUSE(problem, "%s=%.80s: a share goes up to 100%%", option->name, text);
    return 0;
}

int option_value_time(const struct option_row *option, const char *text, uint64_t unit,
                      uint64_t *value, struct problem *problem)
{
    if (units_parse_time_in(text, unit, value) != 0)
        return REFUSE(problem, "%s: \"%.80s\" is not a time such as 30, 500ms, 10m or 2h",
                      option->name, text);
    return 0;
}
