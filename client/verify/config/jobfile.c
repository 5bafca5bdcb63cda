#include "client/verify/config/jobfile.h"

#include "client/verify/config/job_option.h"
#include "client/verify/config/variables.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text that was copied from a web page */
#define INCLUDE "include"

enum {
    MAX_INCLUDE_DEPTH = 16,
};

struct jobfile_string {
    struct jobfile_string *next;
    char text[];
};

struct parser {
    struct jobfile *file;
    const struct jobfile_rules *rules;
    struct job global;
    struct job *section; /* NULL before the first */
    bool skipping;       /* the section is not among those that were asked for */
    bool has_job;
    const char *path; /* of the file being read, or NULL */
    unsigned depth;   /* of includes */
    size_t size;      /* of all the text so far */
    struct problem *problem;
};

static int load(struct parser *parser, const char *path);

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

/* Cuts the next line out of the text, without its comment and outer spaces. NULL at the end. */
static char *next_line(char **text)
{
    char *line = *text, *end = line + strcspn(line, "\r\n");

    if (!*line)
        return NULL;
    *text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    *end = '\0';
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    cut_comment(line);
    return trim(line);
}

/* Makes a copy that lasts as long as the jobs. */
static int keep(struct parser *parser, const char *bytes, size_t length, char **copy)
{
    parser->size += length;
    if (parser->size > JOBFILE_MAX_SIZE)
        return REFUSE(parser->problem, "larger than 1 MiB, the limit for a job file");
    struct jobfile_string *string = calloc(1, sizeof *string + length + 1);
    if (!string)
        return REFUSE(parser->problem, "%s", strerror(ENOMEM));
    string->next = parser->file->strings;
    parser->file->strings = string;
    *copy = memcpy(string->text, bytes, length);
    return 0;
}

int jobfile_add(struct jobfile *file, const struct job *job, struct problem *problem)
{
    if (!file->jobs)
        file->jobs = calloc(JOBFILE_MAX_JOBS, sizeof *file->jobs);
    if (!file->jobs)
        return REFUSE(problem, "%s", strerror(ENOMEM));
    if (file->count == JOBFILE_MAX_JOBS)
        return REFUSE(problem, "more than %d jobs", JOBFILE_MAX_JOBS);
    file->jobs[file->count++] = *job;
    return 0;
}

static bool is_wanted(const struct jobfile_rules *rules, const char *name)
{
    for (size_t i = 0; i < rules->section_count; i++) {
        if (strcmp(rules->sections[i], name) == 0)
            return true;
    }
    return rules->section_count == 0;
}

static int start_section(struct parser *parser, char *line)
{
    struct jobfile *file = parser->file;
    size_t length = strlen(line);

    if (parser->depth > 0)
        return REFUSE(parser->problem, "an included file holds options, and no sections");
    if (line[length - 1] != ']')
        return REFUSE(parser->problem, "a section's name must end with ]");
    line[length - 1] = '\0';
    const char *name = trim(line + 1);
    if (!*name)
        return REFUSE(parser->problem, "a section needs a name");
    bool is_global = strcasecmp(name, "global") == 0;
    parser->section = &parser->global;
    parser->has_job |= !is_global;
    parser->skipping = !is_global && !is_wanted(parser->rules, name);
    if (is_global || parser->skipping)
        return 0;
    int error = jobfile_add(file, &parser->global, parser->problem);
    if (error)
        return error;
    parser->section = &file->jobs[file->count - 1];
    parser->section->name = parser->section->section = name;
    return 0;
}

static int expand(struct parser *parser, char **value)
{
    char *expanded;

    if (**value == '"' || !strchr(*value, '$'))
        return 0;
    int error = variables_expand(*value, &expanded, parser->problem);
    if (error)
        return error;
    error = keep(parser, expanded, strlen(expanded), value);
    free(expanded);
    return error;
}

/* The file that a line includes, or NULL if it is another kind of line. */
static char *included_name(char *line)
{
    size_t length = strlen(INCLUDE);

    if (strncasecmp(line, INCLUDE, length) != 0 || !isblank((unsigned char)line[length]))
        return NULL;
    return trim(line + length);
}

/* NOLINTBEGIN(misc-no-recursion): MAX_INCLUDE_DEPTH bounds it. */

/* A relative name starts at the directory of the file that includes it. */
static int include(struct parser *parser, const char *name)
{
    struct problem *problem = parser->problem, inner = {0};
    const char *outer = parser->path;
    char path[PATH_MAX];

    if (!outer)
        return REFUSE(problem, "only a file can include another");
    if (parser->depth == MAX_INCLUDE_DEPTH)
        return REFUSE(problem, "includes go more than %d deep: does a file include itself?",
                      MAX_INCLUDE_DEPTH);
    int directory = *name == '/' ? 0 : (int)(basename(outer) - outer);
    if (snprintf(path, sizeof path, "%.*s%s", directory, outer, name) >= (int)sizeof path)
        return REFUSE(problem, "include %.80s: %s", name, strerror(ENAMETOOLONG));
    parser->problem = &inner;
    parser->depth++;
    int error = load(parser, path);
    parser->depth--;
    parser->problem = problem;
    parser->path = outer;
    if (error && inner.line)
        return REFUSE(problem, "%.80s:%u: %.400s", name, inner.line, inner.text);
    return error ? REFUSE(problem, "include %.200s: %.280s", path, inner.text) : 0;
}

static int set_option(struct parser *parser, char *line)
{
    const struct job *overrides = parser->rules->overrides;
    char *value = line;
    const char *name = trim(strsep(&value, "="));

    if (job_option_is_ignored(name) || (overrides && job_option_given(overrides, name)))
        return 0;
    if (!value)
        return job_option_set(parser->section, name, NULL, parser->problem);
    value = trim(value);
    /* fio would keep the quotes, which nobody means. */
    if (*value == '"' && (!strcasecmp(name, "filename") || !strcasecmp(name, "directory")))
        return REFUSE(parser->problem, "%s: write the path without quotes", name);
    int error = expand(parser, &value);
    return error ? error : job_option_set(parser->section, name, value, parser->problem);
}

static int parse_line(struct parser *parser, char *line)
{
    if (*line == '[')
        return start_section(parser, line);
    if (!*line || parser->skipping)
        return 0;
    if (!parser->section)
        return REFUSE(parser->problem, "\"%.80s\" comes before any [global] or [JOB] line", line);
    char *name = included_name(line);
    if (!name)
        return set_option(parser, line);
    int error = expand(parser, &name);
    return error ? error : include(parser, name);
}

static int parse(struct parser *parser, const char *bytes, size_t length)
{
    struct problem *problem = parser->problem;
    char *text;

    problem->line = 0;
    int error = keep(parser, bytes, length, &text);
    if (error)
        return error;
    if (strlen(text) < length)
        return REFUSE(problem, "not plain text; if it is UTF-16, save it as UTF-8");
    for (char *line; (line = next_line(&text));) {
        problem->line++;
        error = parse_line(parser, line);
        if (error)
            return error;
    }
    problem->line = 0;
    if (parser->depth == 0 && !parser->has_job)
        return REFUSE(problem, "holds no job: add a section such as [job1]");
    return 0;
}

/* Reads one byte more than a job file may have. The caller frees them. NULL with errno set. */
static char *read_start(FILE *input, size_t *length)
{
    char *bytes = input ? malloc(JOBFILE_MAX_SIZE + 1) : NULL;

    if (!bytes)
        return NULL;
    *length = fread(bytes, 1, JOBFILE_MAX_SIZE + 1, input);
    if (!ferror(input))
        return bytes;
    free(bytes);
    return NULL;
}

static int load(struct parser *parser, const char *path)
{
    FILE *input = parser->depth == 0 && strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    size_t length;
    char *bytes = read_start(input, &length);

    parser->path = path;
    int error =
        bytes ? parse(parser, bytes, length) : REFUSE(parser->problem, "%s", strerror(errno));
    if (input && input != stdin)
        fclose(input);
    free(bytes);
    return error;
}

/* NOLINTEND(misc-no-recursion) */

int jobfile_load(struct jobfile *file, const char *path, const struct jobfile_rules *rules,
                 struct problem *problem)
{
    return load(&(struct parser){file, rules, rules->defaults, .problem = problem}, path);
}

int jobfile_parse(struct jobfile *file, const char *bytes, size_t length,
                  const struct jobfile_rules *rules, struct problem *problem)
{
    return parse(&(struct parser){file, rules, rules->defaults, .problem = problem}, bytes, length);
}

void jobfile_free(struct jobfile *file)
{
    for (struct jobfile_string *string = file->strings, *next; string; string = next) {
        next = string->next;
        free(string);
    }
    free(file->jobs);
    *file = (struct jobfile){0};
}

/* Leaves the ASCII of UTF-16 text as it would be in UTF-8. */
static size_t drop_zeros(char *bytes, size_t length)
{
    size_t kept = 0;

    for (size_t i = 2; i < length; i++) {
        if (bytes[i])
            bytes[kept++] = bytes[i];
    }
    return kept;
}

/* Either its first line is a section, or some line sets one of our options, for a file may have a
 * stray title. */
static bool reads_as_job_file(char *text)
{
    bool first = true;

    for (char *line; (line = next_line(&text));) {
        if (!*line)
            continue;
        if (first && *line == '[' && line[strlen(line) - 1] == ']')
            return true;
        first = false;
        const char *name = trim(strsep(&line, "="));
        if (line && job_option_exists(name))
            return true;
    }
    return false;
}

bool jobfile_recognize(const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > JOBFILE_MAX_SIZE)
        return false;
    FILE *input = fopen(path, "re");
    size_t length = 0;
    char *bytes = read_start(input, &length);
    bool recognized = false;
    if (bytes && length >= 2 && length <= JOBFILE_MAX_SIZE) {
        if (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0)
            length = drop_zeros(bytes, length);
        bytes[length] = '\0';
        recognized = strlen(bytes) == length && reads_as_job_file(bytes);
    }
    if (input)
        fclose(input);
    free(bytes);
    return recognized;
}
