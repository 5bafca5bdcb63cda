#include "client/verify/config/variables.h"

#include "client/verify/base/text.h"
#include "common/base.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_EXPANDED = 64 * 1024,
};

/* Each of these prints the variable at `*text`, and moves past it. */

static int print_environment(FILE *output, const char **text, struct problem *problem)
{
    const char *start = *text + strlen("${"), *end = strchr(start, '}');
    char name[128];

    if (!end)
        return REFUSE(problem, "${ needs a closing }");
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const char *value = getenv(name);
    /* fio goes on with nothing in its place, which turns ${DIR}/data into /data. */
    if (!value)
        return REFUSE(problem, "the variable %s is not set in the environment", name);
    fputs(value, output);
    *text = end + 1;
    return 0;
}

static int print_keyword(FILE *output, const char **text, struct problem *problem)
{
    long page = sysconf(_SC_PAGESIZE);

    if (text_skip(text, "$pagesize"))
        fprintf(output, "%ld", page);
    else if (text_skip(text, "$mb_memory"))
        fprintf(output, "%ld", sysconf(_SC_PHYS_PAGES) / ((long)MIB / page));
    else if (text_skip(text, "$ncpus"))
        fprintf(output, "%ld", sysconf(_SC_NPROCESSORS_ONLN));
    else
        return REFUSE(
            problem, "\"%.40s\" is none of the variables ${NAME}, $pagesize, $mb_memory and $ncpus",
            *text);
    return 0;
}

/* These are for filename_format, and get their values when the files are named. */
static bool is_part_of_a_name(const char *text)
{
    return text_skip(&text, "$jobname") || text_skip(&text, "$jobnum") ||
           text_skip(&text, "$filenum");
}

static int print_expanded(FILE *output, const char *text, bool *has_keyword,
                          struct problem *problem)
{
    int error = 0;

    while (*text && !error) {
        if (*text != '$' || is_part_of_a_name(text)) {
            fputc(*text++, output);
        } else if (text[1] == '{') {
            error = print_environment(output, &text, problem);
        } else {
            error = print_keyword(output, &text, problem);
            *has_keyword = true;
        }
        if (ftell(output) > MAX_EXPANDED)
            error = REFUSE(problem, "a value with variables may grow to 64 KiB at most");
    }
    return error;
}

static bool is_sum(const char *text)
{
    return text[strspn(text, "0123456789+-*/%^() ")] == '\0' && strpbrk(text, "+-*/");
}

int variables_expand(const char *value, char **expanded, struct problem *problem)
{
    char *text = NULL;
    size_t length;
    FILE *output = open_memstream(&text, &length);
    bool has_keyword = false;

    if (!output)
        return REFUSE(problem, "%s", strerror(errno));
    int error = print_expanded(output, value, &has_keyword, problem);
    if (fclose(output) != 0)
        error = REFUSE(problem, "%s", strerror(errno));
    if (!error && asprintf(expanded, has_keyword && is_sum(text) ? "(%s)" : "%s", text) < 0)
        error = REFUSE(problem, "%s", strerror(ENOMEM));
    free(text);
    return error;
}
