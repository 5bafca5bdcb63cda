#include "common/quote.h"

#include <stdio.h>
#include <string.h>

const char *quote_for_shell(char quoted[QUOTED_SIZE], const char *prefix, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@";
    const char *mark = text[strspn(text, plain)] ? "'" : "";
    size_t used = (size_t)snprintf(quoted, QUOTED_SIZE, "%s%s", prefix, mark);

    for (; *text && used + sizeof "'\\''" + 1 < QUOTED_SIZE; text++)
        used += (size_t)snprintf(quoted + used, QUOTED_SIZE - used, *text == '\'' ? "'\\'%c" : "%c",
                                 *text);
    snprintf(quoted + used, QUOTED_SIZE - used, "%s", mark);
    return quoted;
}
