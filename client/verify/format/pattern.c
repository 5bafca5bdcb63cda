#include "client/verify/format/pattern.h"

#include "client/verify/base/mix.h"
#include "client/verify/format/format2.h"
#include "common/base.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Counts every byte, and keeps those that fit. */
struct sink {
    uint8_t *bytes;
    size_t capacity, length;
};

static void put(struct sink *sink, uint8_t byte)
{
    if (sink->length < sink->capacity)
        sink->bytes[sink->length] = byte;
    sink->length++;
}

static bool is_hex(const char *text)
{
    return strncasecmp(text, "0x", 2) == 0;
}

/* Each of these takes one piece off the front of `text`, and returns the rest or NULL. */

static const char *take_hex(struct sink *sink, const char *text)
{
    const char *end = text += 2;

    while (isxdigit((unsigned char)*end) && !is_hex(end))
        end++;
    for (const char *at = text; at < end; at += 2) {
        char digits[] = {at[0], (char)(at + 1 < end ? at[1] : '\0'), '\0'};
        put(sink, (uint8_t)strtoul(digits, NULL, 16));
    }
    return end > text ? end : NULL;
}

static const char *take_string(struct sink *sink, const char *text)
{
    for (text++; *text && *text != '"'; text++)
        put(sink, (uint8_t)*text);
    return *text ? text + 1 : NULL;
}

static const char *take_decimal(struct sink *sink, const char *text)
{
    char *end;
    long long number = strtoll(text, &end, 10);

    if (end == text || number < INT32_MIN || number > UINT32_MAX)
        return NULL;
    for (unsigned shift = 0; shift < 32; shift += 8)
        put(sink, (uint8_t)((uint32_t)number >> shift));
    return end;
}

static const char *take_piece(struct sink *sink, const char *text)
{
    if (is_hex(text))
        return take_hex(sink, text);
    return *text == '"' ? take_string(sink, text) : take_decimal(sink, text);
}

static int parse(struct sink *sink, const char *text, struct problem *problem)
{
    const char *digits = text + (*text == '-');
    bool is_decimal = *digits && !digits[strspn(digits, "0123456789")];

    if (*text == '\'' || (*text != '"' && strstr(text, "%o")))
        return REFUSE(problem,
                      "verify_pattern takes neither %%o (every stamp holds its offset) nor "
                      "a 'file'; for that very text, put it in double quotes");
    /* A shell removes the quotes from a string, so text that is no number is taken as a string. */
    if (!is_hex(text) && *text != '"' && !is_decimal) {
        for (const char *at = text; *at; at++)
            put(sink, (uint8_t)*at);
    } else {
        for (const char *at = text; *at;) {
            at = take_piece(sink, at);
            if (!at)
                return REFUSE(problem,
                              "verify_pattern=%.80s: expected hex such as 0x55aa, a 32-bit "
                              "number or a \"string\"",
                              text);
        }
    }
    return sink->length ? 0 : REFUSE(problem, "verify_pattern is empty");
}

int pattern_check(const char *text, struct problem *problem)
{
    return parse(&(struct sink){0}, text, problem);
}

static int make(struct pattern *pattern)
{
    struct sink sink = {calloc(1, pattern->interval), pattern->interval, 0};
    struct problem unused;

    pattern->bytes = sink.bytes;
    if (!sink.bytes)
        return -ENOMEM;
    if (pattern->text) {
        parse(&sink, pattern->text, &unused);
        for (size_t at = sink.length; at < sink.capacity; at++)
            sink.bytes[at] = sink.bytes[at - sink.length];
    } else {
        for (size_t at = 0; at < sink.capacity; at++)
            sink.bytes[at] = (uint8_t)(mix(0, at / 8) >> at % 8 * 8);
        pattern->table = malloc(FORMAT2_TABLE_SIZE);
        if (!pattern->table)
            return -ENOMEM;
        format2_make_table(pattern->table);
        pattern->table_crc = stamp_crc(pattern->table, FORMAT2_TABLE_SIZE);
    }
    pattern->id = stamp_crc(sink.bytes, sink.capacity);
    return 0;
}

static bool same_text(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

const struct pattern *pattern_get(struct pattern **list, const char *text, uint32_t interval)
{
    for (; *list; list = &(*list)->next) {
        if ((*list)->interval == interval && same_text((*list)->text, text))
            return *list;
    }
    *list = malloc(sizeof **list);
    if (!*list)
        return NULL;
    **list = (struct pattern){.text = text, .interval = interval};
    if (make(*list) != 0)
        pattern_free_all(list);
    return *list;
}

void pattern_free_all(struct pattern **list)
{
    while (*list) {
        struct pattern *pattern = *list;
        *list = pattern->next;
        free(pattern->bytes);
        free(pattern->table);
        free(pattern);
    }
}

bool pattern_all_intact(const struct pattern *list)
{
    for (; list; list = list->next) {
        if (stamp_crc(list->bytes, list->interval) != list->id ||
            (list->table && stamp_crc(list->table, FORMAT2_TABLE_SIZE) != list->table_crc))
            return false;
    }
    return true;
}

bool pattern_matches(const struct pattern *pattern, const struct stamp *stamp)
{
    if (stamp->interval != pattern->interval)
        return false;
    return stamp->format == STAMP_FORMAT_1 ? stamp->pattern == pattern->id : !pattern->text;
}
