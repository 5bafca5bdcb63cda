#include "server/config/config_file.h"

#include "common/base.h"
#include "common/log.h"

#include <ctype.h>
#include <errno.h>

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

/* The text is parsed three times, so that the order of its sections does not matter. */
enum pass {
    FIND_EXPORTS,
    APPLY_SERVER_KEYS,
    APPLY_EXPORT_KEYS,
};

struct parser {
    struct settings *settings;
    struct privsep *privsep;
    enum pass pass;
    unsigned line, heading_line;
    size_t next_export;
    bool in_export; /* the one before next_export */
};

/* Logs a mistake in the current line. Returns -EINVAL. */
__attribute__((format(printf, 2, 3))) static int fail(const struct parser *parser,
                                                      const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_line("%s:%u: %s", parser->settings->config_path, parser->line, text);
    return -EINVAL;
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

/* Quotes are refused, because they would become part of a name or of a socket's path. */
static bool is_quoted(const char *text)
{
    return *text == '"' || *text == '\'';
}

static char *skip_space(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* The first of `stops`, or else the start of a trailing comment, or else the end of the text. A
 * comment mark counts only after white space. */
static char *find_stop(char *text, const char *stops)
{
    bool after_space = false;

    for (; *text && !strchr(stops, *text); text++) {
        if (after_space && strchr(COMMENT_MARKS, *text))
            break;
        after_space = isspace((unsigned char)*text);
    }
    return text;
}

/* `line` is what follows the opening bracket. */
static int enter_section(struct parser *parser, char *line)
{
    char *bracket = strchr(line, ']');

    parser->heading_line = parser->line;
    if (!bracket)
        return fail(parser, "the heading lacks its ]");
    if (!is_blank_or_comment(bracket + 1))
        return fail(parser,
                    "only a comment may follow a heading; put each setting on a line of its own");
    bool has_comment_inside = find_stop(line, "]") != bracket;
    *bracket = '\0';
    char *title = trim(line);
    parser->in_export =
        strncasecmp(title, "export", 6) == 0 && (!title[6] || isblank((unsigned char)title[6]));
    if (!parser->in_export && strcasecmp(title, "server") != 0)
        return fail(parser, "unknown section [%s]; expected [server] or [export %s]", title, title);
    if (!parser->in_export)
        return 0;

    char *name = trim(title + 6);
    const char *problem = is_quoted(name) ? "write the name without quotes" : NULL;
    if (!problem && parser->pass == FIND_EXPORTS)
        problem = settings_add_export(parser->settings, *name ? name : NULL, NULL);
    if (problem)
        return fail(parser, "[%s]: %s", title, problem);
    if (has_comment_inside)
        return fail(parser, "expected KEY = VALUE or a [heading]");
    parser->next_export++;
    return 0;
}

static int leave_section(struct parser *parser)
{
    if (!parser->in_export || parser->settings->exports[parser->next_export - 1].path)
        return 0;
    parser->line = parser->heading_line;
    return fail(parser, "this export needs a line such as: path = /srv/share");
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

/* Returns the setting of that name, or NULL and in `nearest` the key that is most like it. */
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
        return 0;
    if (*path)
        return fail(parser, "this export has a path already; start another with [export NAME]");
    if (!value || *value != '/')
        return fail(parser, "path must be absolute, and without quotes: path = /srv/share");
    *path = strdup(value);
    return *path ? 0 : fail(parser, "out of memory");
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
    if (parser->pass != (parser->in_export ? APPLY_EXPORT_KEYS : APPLY_SERVER_KEYS))
        return 0;
    for (size_t i = first; i < end; i++) {
        const char *problem =
            settings_apply(settings, setting->is_rule ? &settings->exports[i] : NULL, setting,
                           value ? value : "yes", parser->privsep);
        if (problem)
            return fail(parser, "%s = %s: %s", setting->name, value ? value : "yes", problem);
    }
    return 0;
}

/* Text pasted from a web page has no-break spaces, which look plain in an error message. */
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

/* `value` is NULL for a key that stands alone. */
static int set_key(struct parser *parser, const char *name, const char *value)
{
    char key[MAX_KEY + 1] = "";
    const char *nearest;

    if (strstr(name, NO_BREAK_SPACE) || (value && is_padded_with_no_break_space(value)))
        return fail(parser, "the line has a no-break space (U+00A0); type a plain space instead");
    for (size_t i = 0; i < MAX_KEY && name[i]; i++)
        key[i] = (char)(name[i] == '_' ? '-' : tolower((unsigned char)name[i]));
    if (strcmp(key, "path") == 0)
        return set_path(parser, value);
    const struct setting *setting = find_setting(key, &nearest);
    return setting ? apply(parser, setting, value) : reject_key(parser, name, key, nearest);
}

/* KEY = VALUE, KEY: VALUE or KEY, with an optional comment. */
static int parse_setting(struct parser *parser, char *line)
{
    char *stop = find_stop(line, "=:");
    char *value = NULL;

    if (*stop == '=' || *stop == ':') {
        *find_stop(stop + 1, "") = '\0';
        value = skip_space(trim(stop + 1));
    }
    *stop = '\0';
    return set_key(parser, trim(line), value);
}

/* `length` includes the newline, if there is one. */
static int parse_line(struct parser *parser, const char *text, size_t length)
{
    char line[MAX_LINE];

    parser->line++;
    if (memchr(text, '\0', length))
        return fail(parser, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    if (length >= sizeof line)
        return fail(parser, "the line is longer than %d bytes", MAX_LINE - 2);
    memcpy(line, text, length);
    line[length] = '\0';
    if (strchr(trim(line), '\r'))
        return fail(parser, "lines end in a bare carriage return; save the file with LF or CRLF");
    char *start = skip_space(line);
    if (is_blank_or_comment(start))
        return 0;
    if (*start != '[')
        return parse_setting(parser, start);
    int error = leave_section(parser);
    return error ? error : enter_section(parser, start + 1);
}

static int parse_pass(struct parser *parser, const char *text, const char *end)
{
    while (text < end) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        const char *next = newline ? newline + 1 : end;
        int error = parse_line(parser, text, (size_t)(next - text));
        if (error)
            return error;
        text = next;
    }
    return leave_section(parser);
}

static int parse(struct settings *settings, struct privsep *privsep, const char *text,
                 const char *end)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    size_t first_export = settings->export_count;
    int error = 0;

    while ((size_t)(end - text) >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0)
        text += mark;
    for (enum pass pass = FIND_EXPORTS; !error && pass <= APPLY_EXPORT_KEYS; pass++) {
        struct parser parser = {
            .settings = settings, .privsep = privsep, .pass = pass, .next_export = first_export};
        error = parse_pass(&parser, text, end);
        settings_inherit_rules(settings);
    }
    return error;
}

int config_file_load(struct settings *settings, struct privsep *privsep, struct state_bytes known)
{
    char *text = settings->config_text = malloc(MAX(known.size, PRIVSEP_MAX_CONFIG));
    ssize_t length = text ? (ssize_t)known.size : -ENOMEM;

    if (text && known.data)
        memcpy(text, known.data, known.size);
    else if (text)
        length = privsep_read_config(privsep, settings->config_path, text);
    if (length < 0) {
        log_line("cannot read %s: %s; --config takes a readable file; see ninepind.conf(5)",
                 settings->config_path,
                 length == -EFBIG ? "it is longer than 128 KiB" : strerror((int)-length));
        return (int)length;
    }
    settings->config_size = (size_t)length;
    return parse(settings, privsep, text, text + length);
}
