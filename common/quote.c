#include "common/quote.h"

#include <string.h>

static const char plain[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@";

const char *quote_for_shell(char quoted[QUOTED_SIZE], const char *prefix, const char *text)
{
    const char *mark = text[strspn(text, plain)] ? "'" : "";
    size_t used = (size_t)snprintf(quoted, QUOTED_SIZE, "%s%s", prefix, mark);

    for (; *text && used + sizeof "'\\''" + 1 < QUOTED_SIZE; text++)
        used += (size_t)snprintf(quoted + used, QUOTED_SIZE - used, *text == '\'' ? "'\\'%c" : "%c",
                                 *text);
    snprintf(quoted + used, QUOTED_SIZE - used, "%s", mark);
    return quoted;
}

void quote_print(FILE *stream, const char *text)
{
    const char *mark = !*text || text[strspn(text, plain)] ? "'" : "";

    fputs(mark, stream);
    for (; *text; text++)
        fprintf(stream, *text == '\'' ? "'\\'%c" : "%c", *text);
    fputs(mark, stream);
}
