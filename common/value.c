#include "common/value.h"

#include "common/base.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int parse_digits(const char *text, uint64_t *number, char **rest)
{
    /* strtoull would also take a sign. */
    if (!isdigit((unsigned char)*text))
        return -EINVAL;
    errno = 0;
    *number = strtoull(text, rest, 10);
    return errno ? -ERANGE : 0;
}

int value_parse_number(const char *text, uint64_t maximum, uint64_t *number)
{
    char *rest;
    int error = parse_digits(text, number, &rest);

    if (error)
        return error;
    if (*rest)
        return -EINVAL;
    return *number > maximum ? -ERANGE : 0;
}

int value_parse_size(const char *text, uint64_t *bytes)
{
    static const char units[] = "kmgtp";
    char *rest;
    int error = parse_digits(text, bytes, &rest);

    if (error)
        return error;
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    if (unit)
        rest++;
    if (*rest && strcasecmp(rest, "b") != 0 && !(unit && strcasecmp(rest, "ib") == 0))
        return -EINVAL;
    if (*bytes > UINT64_MAX >> shift)
        return -ERANGE;
    *bytes <<= shift;
    return 0;
}

int value_parse_switch(const char *text, bool *on)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *on = i % 2;
            return 0;
        }
    }
    return -EINVAL;
}
