#include "server/config/config_file.h"

#include "common/base.h"
#include "common/log.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define COMMENT_MARKS ";#"

enum {
    MAX_LINE = PATH_MAX + 128,
    MAX_KEY = 64,
};

/* The file is read three times, so that the order of its sections does not matter. */
enum pass {
    FIND_EXPORTS,
    APPLY_GENERAL,
    APPLY_PARTICULAR,
};

struct parser {
    struct settings *settings;
    struct privsep *privsep;
    enum pass pass;
    const char *rest, *end;
    unsigned line, heading_line;
    size_t next_export;
    bool in_export; /* the one before next_export */
    bool failed;
};

__attribute__((format(printf, 2, 3))) static int fail(struct parser *parser, const char *format,
                                                      ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!parser->failed)
        log_line("%s:%u: %s", parser->settings->config_path, parser->line, text);
    parser->failed = true;
    return 0;
}

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool is_blank_or_comment(const char *text)
{
    text += strspn(text, " \t");
    return !*text || strchr(COMMENT_MARKS, *text);
}

/* The quotes would become part of a name, or of a socket's path. */
static bool is_quoted(const char *text)
{
    return *text == '"' || *text == '\'';
}

/* inih says nothing of a section until it has a key, and cuts its name short, so headings are
 * followed here. */
static void enter_section(struct parser *parser, const char *line)
{
    char heading[MAX_LINE];
    size_t length = strcspn(line, "]");

    snprintf(heading, sizeof heading, "%.*s", (int)length, line);
    char *title = trim(heading);
    parser->in_export =
        strncasecmp(title, "export", 6) == 0 && (!title[6] || isblank((unsigned char)title[6]));
    if (!line[length]) {
        fail(parser, "the heading lacks its ]");
    } else if (!is_blank_or_comment(line + length + 1)) {
        fail(parser, "only a comment may follow a heading; put each setting on a line of its own");
    } else if (!parser->in_export && strcasecmp(title, "server") != 0) {
        fail(parser, "unknown section [%s]; expected [server] or [export %s]", title, title);
    } else if (parser->in_export) {
        char *name = trim(title + 6);
        const char *problem = is_quoted(name) ? "write the name without quotes" : NULL;
        if (!problem && parser->pass == FIND_EXPORTS)
            problem = settings_add_export(parser->settings, *name ? name : NULL, NULL);
        if (problem)
            fail(parser, "[%s]: %s", title, problem);
        parser->next_export++;
    }
}

static void leave_section(struct parser *parser)
{
    if (!parser->failed && parser->in_export &&
        !parser->settings->exports[parser->next_export - 1].path) {
        parser->line = parser->heading_line;
        fail(parser, "this export needs a line such as: path = /srv/share");
    }
}

static char *read_line(char *line, int size, void *context)
{
    struct parser *parser = context;
    const char *newline = memchr(parser->rest, '\n', (size_t)(parser->end - parser->rest));
    size_t length = (size_t)((newline ? newline + 1 : parser->end) - parser->rest);

    if (length == 0) {
        leave_section(parser);
        return NULL;
    }
    parser->line++;
    if (memchr(parser->rest, '\0', length))
        fail(parser, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    else if (length >= (size_t)size)
        fail(parser, "the line is longer than %d bytes", size - 2);
    if (parser->failed)
        return NULL;
    memcpy(line, parser->rest, length);
    line[length] = '\0';
    parser->rest += length;
    const char *start = line + strspn(line, " \t");
    if (strchr(trim(line), '\r')) {
        fail(parser, "lines end in a bare carriage return; save the file with LF or CRLF");
    } else if (*start == '[') {
        leave_section(parser);
        parser->heading_line = parser->line;
        enter_section(parser, start + 1);
    }
    return parser->failed ? NULL : line;
}

static size_t edit_distance(const char *one, const char *other)
{
    size_t row[MAX_KEY + 1];
    size_t length = strlen(other);

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *one; one++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*one != other[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* The setting of that name, or else the nearest key. */
static const struct setting *find_setting(const char *key, const char **nearest)
{
    *nearest = "path";
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count;
         setting++) {
        if (strcmp(setting->name, key) == 0)
            return setting;
        if (edit_distance(setting->name, key) < edit_distance(*nearest, key))
            *nearest = setting->name;
    }
    return NULL;
}

static int set_path(struct parser *parser, const char *value)
{
    if (!parser->in_export)
        return fail(parser, "path belongs under a heading such as [export home]");
    char **path = &parser->settings->exports[parser->next_export - 1].path;
    if (parser->pass != FIND_EXPORTS)
        return 1;
    if (*path)
        return fail(parser, "this export has a path already; start another with [export NAME]");
    if (!value || *value != '/')
        return fail(parser, "path must be absolute, and without quotes: path = /srv/share");
    return (*path = strdup(value)) ? 1 : fail(parser, "out of memory");
}

static int apply(struct parser *parser, const struct setting *setting, const char *value)
{
    struct settings *settings = parser->settings;
    size_t first = parser->in_export ? parser->next_export - 1 : 0;
    size_t end = parser->in_export || !setting->is_rule ? first + 1 : settings->export_count;

    if (parser->in_export && !setting->is_rule)
        return fail(parser, "%s is for the whole server; move it under [server]", setting->name);
    if (!value && setting->argument)
        return fail(parser, "expected %s = %s", setting->name, setting->argument);
    if (value && is_quoted(value))
        return fail(parser, "%s = %s: write the value without quotes", setting->name, value);
    if (parser->pass != (parser->in_export ? APPLY_PARTICULAR : APPLY_GENERAL))
        return 1;
    for (size_t i = first; i < end; i++) {
        const char *problem =
            settings_apply(settings, setting->is_rule ? &settings->exports[i] : NULL, setting,
                           value ? value : "yes", parser->privsep);
        if (problem)
            return fail(parser, "%s = %s: %s", setting->name, value ? value : "yes", problem);
    }
    return 1;
}

/* Text from a web page has them, and no message that quotes the text would show them. */
static bool is_padded_with_no_break_space(const char *text)
{
    size_t length = strlen(text);
    size_t size = strlen(NO_BREAK_SPACE);

    return length >= size && (memcmp(text, NO_BREAK_SPACE, size) == 0 ||
                              memcmp(text + length - size, NO_BREAK_SPACE, size) == 0);
}

static int reject_key(struct parser *parser, const char *name, char *key, const char *nearest)
{
    const char *unused;

    key[strcspn(key, " \t")] = '\0';
    if (strcmp(key, "path") == 0 || find_setting(key, &unused))
        return fail(parser, "expected = after %s", key);
    return fail(parser, "unknown key \"%s\"; the nearest is \"%s\"", name, nearest);
}

static int on_key(void *context, const char *section, const char *name, const char *value)
{
    struct parser *parser = context;
    char key[MAX_KEY + 1] = "";
    const char *nearest;

    (void)section;
    if (strstr(name, NO_BREAK_SPACE) || (value && is_padded_with_no_break_space(value)))
        return fail(parser, "the line has a no-break space (U+00A0); type a plain space instead");
    for (size_t i = 0; i < MAX_KEY && name[i]; i++)
        key[i] = (char)(name[i] == '_' ? '-' : tolower((unsigned char)name[i]));
    if (strcmp(key, "path") == 0)
        return set_path(parser, value);
    const struct setting *setting = find_setting(key, &nearest);
    return setting ? apply(parser, setting, value) : reject_key(parser, name, key, nearest);
}

static int parse(struct settings *settings, struct privsep *privsep, const char *text,
                 size_t length)
{
    size_t first_export = settings->export_count;
    size_t mark = strlen(BYTE_ORDER_MARK);

    if (length < mark || memcmp(text, BYTE_ORDER_MARK, mark) != 0)
        mark = 0;
    ini_max_line = MAX_LINE;
    ini_allow_multiline = false;
    ini_allow_no_value = true;
    ini_inline_comment_prefixes = unconst(COMMENT_MARKS);
    for (enum pass pass = FIND_EXPORTS; pass <= APPLY_PARTICULAR; pass++) {
        struct parser parser = {.settings = settings,
                                .privsep = privsep,
                                .pass = pass,
                                .rest = text + mark,
                                .end = text + length,
                                .next_export = first_export};
        int bad_line = ini_parse_stream(read_line, &parser, on_key, &parser);
        if (bad_line != 0) {
            parser.line = (unsigned)bad_line;
            fail(&parser, "expected KEY = VALUE or a [heading]");
        }
        if (parser.failed)
            return -EINVAL;
    }
    return 0;
}

int config_file_load(struct settings *settings, struct privsep *privsep)
{
    char *text = malloc(PRIVSEP_MAX_CONFIG);
    ssize_t length = text ? privsep_read_config(privsep, settings->config_path, text) : -ENOMEM;

    if (length < 0)
        log_line("cannot read %s: %s; --config takes a readable file; see ninepind.conf(5)",
                 settings->config_path,
                 length == -EFBIG ? "it is longer than 128 KiB" : strerror((int)-length));
    int error = length < 0 ? (int)length : parse(settings, privsep, text, (size_t)length);
    free(text);
    return error;
}
