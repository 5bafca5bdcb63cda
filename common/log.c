#include "common/log.h"

#include "common/base.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

enum {
    LINE_SIZE = 2048,
    LINES_PER_WINDOW = 10,
};
#define WINDOW (5 * SECOND)

/* A global, because the log belongs to the whole process, as standard error does. */
static bool uses_syslog;

void log_to_syslog(void)
{
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}

/* The length of the printable UTF-8 character at `text`, or 0. The locale has no say: a daemon
 * usually runs in "C", and its log is read elsewhere. */
static size_t printable_length(const unsigned char *text, size_t available)
{
    static const uint32_t smallest[] = {0, 0, 0xa0 /* past the C1 controls */, 0x800, 0x10000};

    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    size_t length = 2;
    if (text[0] >= 0xf0)
        length = 4;
    else if (text[0] >= 0xe0)
        length = 3;
    if (text[0] < 0xc2 || text[0] > 0xf4 || length > available)
        return 0;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    /* Line separators, and the controls that reverse the direction of the text after them. */
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < smallest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

size_t log_escape(char *escaped, size_t size, const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t used = 0;

    for (size_t at = 0; at < length;) {
        size_t plain = printable_length(bytes + at, length - at);
        if (used + (plain ? plain : 4) >= size)
            break;
        if (plain) {
            memcpy(escaped + used, text + at, plain);
            used += plain;
            at += plain;
        } else {
            used += (size_t)snprintf(escaped + used, size - used, "\\x%02x", bytes[at++]);
        }
    }
    escaped[used] = '\0';
    return used;
}

__attribute__((format(printf, 2, 0))) static void print(const char *suffix, const char *format,
                                                        va_list arguments)
{
    char line[LINE_SIZE];
    char escaped[LOG_ESCAPED_SIZE(LINE_SIZE)];

    vsnprintf(line, sizeof line, format, arguments);
    log_escape(escaped, sizeof escaped, line, strlen(line));
    if (uses_syslog)
        syslog(LOG_WARNING, "%s%s", escaped, suffix);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, escaped, suffix);
}

void log_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print("", format, arguments);
    va_end(arguments);
}

void log_limited(struct log_limit *limit, const char *format, ...)
{
    uint64_t now = clock_now();
    va_list arguments;

    if (limit->lines == 0 || now - limit->window_start > WINDOW)
        *limit = (struct log_limit){.window_start = now};
    if (limit->lines == LINES_PER_WINDOW)
        return;
    bool last = ++limit->lines == LINES_PER_WINDOW;
    va_start(arguments, format);
    print(last ? " (dropping such messages for a few seconds)" : "", format, arguments);
    va_end(arguments);
}

void log_bad_option(int result, char *const argv[])
{
    const char *word = argv[optind - 1];
    const char *next = argv[optind];
    char letter[] = {'-', (char)optopt, '\0'};

    /* Inside a group of short options, optind has not yet moved past the group. */
    bool in_group = next && next[0] == '-' && next[1] != '-' && strchr(next, optopt);
    if (optopt > 0 && optopt < 0x80 && (in_group || strncmp(word, "--", 2) != 0))
        word = letter;
    if (result == ':')
        log_line("option %s needs a value; see --help", word);
    else if (optopt > 0 && word != letter && strchr(word, '='))
        log_line("option %.*s takes no value; see --help", (int)strcspn(word, "="), word);
    else
        log_line("unknown option %s; see --help", word);
}
