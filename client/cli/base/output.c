#include "client/cli/base/output.h"

#include "common/base.h"
#include "common/log.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE = 1024,
    CHARACTER_MAX = 4,
};

static void print_all_escaped(const char *text, size_t length)
{
    char escaped[LOG_ESCAPED_SIZE(PIECE)];

    while (length > 0) {
        size_t piece = MIN(length, PIECE);
        /* Does not cut a UTF-8 character in two. */
        while (piece < length && piece > PIECE - CHARACTER_MAX && (text[piece] & 0xc0) == 0x80)
            piece--;
        fwrite(escaped, 1, log_escape(escaped, sizeof escaped, text, piece), stdout);
        text += piece;
        length -= piece;
    }
}

void output_name(const char *name)
{
    if (isatty(STDOUT_FILENO))
        print_all_escaped(name, strlen(name));
    else
        fputs(name, stdout);
}

void output_escaped(const char *text, size_t length)
{
    size_t start = 0;

    for (size_t at = 0; at < length; at++) {
        if (text[at] == '\n' || text[at] == '\t') {
            print_all_escaped(text + start, at - start);
            putchar(text[at]);
            start = at + 1;
        }
    }
    print_all_escaped(text + start, length - start);
}

struct unit {
    const char *name;
    double next; /* how many of it make the next unit; 0 for the last */
};

static struct quantity format(double value, const struct unit *units)
{
    const struct unit *unit = units;
    struct quantity quantity;

    for (; unit->next > 0 && value >= unit->next; unit++)
        value /= unit->next;
    snprintf(quantity.text, sizeof quantity.text, "%.*f %s", unit != units && value < 10, value,
             unit->name);
    return quantity;
}

struct quantity output_bytes(double bytes)
{
    static const struct unit units[] = {
        {"B", 1024}, {"KiB", 1024}, {"MiB", 1024}, {"GiB", 1024}, {"TiB", 0}};

    return format(bytes, units);
}

struct quantity output_duration(double nanoseconds)
{
    static const struct unit units[] = {{"us", 1000}, {"ms", 1000}, {"s", 60},
                                        {"min", 60},  {"h", 24},    {"d", 0}};

    return format(nanoseconds / MICROSECOND, units);
}
