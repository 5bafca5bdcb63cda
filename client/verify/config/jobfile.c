#include "client/verify/config/jobfile.h"

#include "client/verify/config/job_option.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text that was copied from a web page */

struct parser {
    struct jobfile *file;
    struct job global;
    struct job *section; /* NULL before the first */
    const struct job *overrides;
    struct problem *problem;
};

static char *trim(char *text)
{
    char *end = text + strlen(text);

    while (isspace((unsigned char)*text) || strncmp(text, NO_BREAK_SPACE, 2) == 0)
        text += isspace((unsigned char)*text) ? 1 : 2;
    for (;;) {
        if (end > text && isspace((unsigned char)end[-1]))
            end--;
        else if (end - text >= 2 && strncmp(end - 2, NO_BREAK_SPACE, 2) == 0)
            end -= 2;
        else
            break;
    }
    *end = '\0';
    return text;
}

static void cut_comment(char *line)
{
    for (bool quoted = false; *line; line++) {
        quoted ^= *line == '"';
        if (!quoted && (*line == ';' || *line == '#')) {
            *line = '\0';
            return;
        }
    }
}

static int start_section(struct parser *parser, char *line)
{
    struct jobfile *file = parser->file;
    size_t length = strlen(line);

    if (line[length - 1] != ']')
        return REFUSE(parser->problem, "a section's name must end with ]");
    line[length - 1] = '\0';
    const char *name = trim(line + 1);
    if (!*name)
        return REFUSE(parser->problem, "a section needs a name");
    parser->section = &parser->global;
    if (strcasecmp(name, "global") == 0)
        return 0;
    if (file->count == JOBFILE_MAX_JOBS)
        return REFUSE(parser->problem, "more than %d jobs", JOBFILE_MAX_JOBS);
    parser->section = &file->jobs[file->count++];
    *parser->section = parser->global;
    parser->section->name = name;
    return 0;
}

static int parse_line(struct parser *parser, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    cut_comment(line);
    line = trim(line);
    if (!*line)
        return 0;
    if (*line == '[')
        return start_section(parser, line);
    if (!parser->section)
        return REFUSE(parser->problem, "\"%.80s\" comes before any [global] or [JOB] line", line);
    char *value = line;
    const char *name = trim(strsep(&value, "="));
    if (job_option_is_ignored(name) || job_option_given(parser->overrides, name))
        return 0;
    if (value)
        value = trim(value);
    if (value && *value != '"' && strchr(value, '$'))
        return REFUSE(parser->problem,
                      "%.80s: variables are not expanded; write the value out, or "
                      "give the option on the command line",
                      name);
    /* fio would keep the quotes, which nobody means. */
    if (value && *value == '"' && (!strcasecmp(name, "filename") || !strcasecmp(name, "directory")))
        return REFUSE(parser->problem, "%s: write the path without quotes", name);
    return job_option_set(parser->section, name, value, parser->problem);
}

int jobfile_parse(struct jobfile *file, const char *bytes, size_t length,
                  const struct job *overrides, struct problem *problem)
{
    struct parser parser = {file, job_defaults(), NULL, overrides, problem};

    *file = (struct jobfile){0};
    problem->line = 0;
    if (length > JOBFILE_MAX_SIZE)
        return REFUSE(problem, "larger than 1 MiB, the limit for a job file");
    if (memchr(bytes, '\0', length))
        return REFUSE(problem, "not plain text; if it is UTF-16, save it as UTF-8");
    file->text = strndup(bytes, length);
    file->jobs = calloc(JOBFILE_MAX_JOBS, sizeof *file->jobs);
    if (!file->text || !file->jobs)
        return REFUSE(problem, "%s", strerror(ENOMEM));
    /* As in fio: a job that does not say that it writes must not destroy anything. */
    parser.global.rw = JOB_READS;
    for (char *line = file->text, *next; *line; line = next) {
        char *end = line + strcspn(line, "\r\n");
        next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        problem->line++;
        int error = parse_line(&parser, line);
        if (error)
            return error;
    }
    problem->line = 0;
    return file->count ? 0 : REFUSE(problem, "holds no job: add a section such as [job1]");
}

int jobfile_load(struct jobfile *file, const char *path, const struct job *overrides,
                 struct problem *problem)
{
    char *bytes = malloc(JOBFILE_MAX_SIZE + 1);
    FILE *input = bytes ? fopen(path, "re") : NULL;
    size_t length = input ? fread(bytes, 1, JOBFILE_MAX_SIZE + 1, input) : 0;

    *file = (struct jobfile){0};
    int error = !input || ferror(input) ? REFUSE(problem, "%s", strerror(errno))
                                        : jobfile_parse(file, bytes, length, overrides, problem);
    if (input)
        fclose(input);
    free(bytes);
    return error;
}

void jobfile_free(struct jobfile *file)
{
    free(file->text);
    free(file->jobs);
    *file = (struct jobfile){0};
}
