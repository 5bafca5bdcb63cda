#include "client/verify/base/units.h"

#include "client/verify/base/arithmetic.h"
#include "common/base.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int parse_integer(const char *text, uint64_t *number, const char **suffix)
{
    char *rest;

    if (!isdigit((unsigned char)*text))
        return -EINVAL;
    errno = 0;
    *number = strtoull(text, &rest, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    *suffix = rest + strspn(rest, " ");
    return errno ? -ERANGE : 0;
}

static int parse_plain_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "kmgtp";
    const char *suffix;
    int error = parse_integer(text, bytes, &suffix);

    if (error)
        return error;
    const char *prefix = *suffix ? strchr(prefixes, tolower((unsigned char)*suffix)) : NULL;
    if (prefix) {
        uint64_t base = tolower((unsigned char)suffix[1]) == 'i' ? 1000 : 1024;
        suffix += base == 1000 ? 2 : 1;
        for (ptrdiff_t power = 0; power <= prefix - prefixes; power++) {
            if (__builtin_mul_overflow(*bytes, base, bytes))
                return -ERANGE;
        }
    }
    return !*suffix || strcasecmp(suffix, "b") == 0 ? 0 : -EINVAL;
}

int units_parse_size(const char *text, uint64_t *bytes)
{
    if (*text == '(')
        return arithmetic_evaluate(text, parse_plain_size, bytes);
    return parse_plain_size(text, bytes);
}

int units_parse_time_in(const char *text, uint64_t unit, uint64_t *nanoseconds)
{
    const struct {
        const char *suffix;
        uint64_t length;
    } units[] = {
        {"", unit},           {"s", SECOND},         {"sec", SECOND},     {"m", 60 * SECOND},
        {"h", 3600 * SECOND}, {"d", 86400 * SECOND}, {"ms", MILLISECOND}, {"msec", MILLISECOND},
        {"us", MICROSECOND},  {"usec", MICROSECOND},
    };
    const char *suffix;
    int error = parse_integer(text, nanoseconds, &suffix);

    if (error)
        return error;
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        if (strcasecmp(suffix, units[i].suffix) != 0)
            continue;
        /* Half the range, so that a deadline can be added to the clock. */
        if (*nanoseconds > INT64_MAX / units[i].length)
            return -ERANGE;
        *nanoseconds *= units[i].length;
        return 0;
    }
    return -EINVAL;
}

int units_parse_time(const char *text, uint64_t *nanoseconds)
{
    return units_parse_time_in(text, SECOND, nanoseconds);
}

static struct units_text scaled(double value, double step, const char *const names[])
{
    struct units_text result;
    size_t unit = 0;

    for (; value >= step && names[unit + 1]; unit++)
        value /= step;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, value, names[unit]);
    return result;
}

struct units_text units_bytes(double bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL};

    return scaled(bytes, 1024, names);
}

struct units_text units_time(double nanoseconds)
{
    static const char *const names[] = {"ns", "us", "ms", "s", NULL};

    return scaled(nanoseconds, 1000, names);
}
