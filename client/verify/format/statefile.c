#include "client/verify/format/statefile.h"

#include "client/verify/format/pattern.h"
#include "client/verify/format/sealed_file.h"
#include "common/base.h"
#include "common/value.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "ninepin-verify state "
#define HEADER_1 MAGIC "1\n"
#define HEADER MAGIC "2\n"
#define LINE_CHECK " %08" PRIx32 "\n"

enum {
    LINE_CHECK_SIZE = 10
};

/* Writes a space, a % and any byte that is not printable ASCII as %XX. */
static void print_word(FILE *output, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at <= ' ' || *at >= 0x7f || *at == '%')
            fprintf(output, "%%%02x", *at);
        else
            fputc(*at, output);
    }
}

static void print_record(FILE *output, const struct state_record *record)
{
    const struct stamp *stamp = &record->stamp;

    fprintf(output, "%s %d ", record->kept ? "kept" : "file", stamp->format);
    fprintf(output, "%" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRIu32 " %" PRIu64 " %" PRIu64 " ",
            stamp->run, stamp->file, stamp->format == STAMP_FORMAT_1 ? stamp->pattern : 0,
            stamp->interval, stamp->offset, record->length);
    print_word(output, record->path);
    if (record->pattern) {
        fputc(' ', output);
        print_word(output, record->pattern);
    }
    fputc('\n', output);
    for (size_t i = 0; i < record->range_count; i++) {
        const struct state_range *range = &record->ranges[i];
        if (range->unknown)
            fprintf(output, "unknown %" PRIu64 " %" PRIu64 "\n", range->offset, range->length);
        else
            fprintf(output, "range %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
                    range->offset, range->length, range->written, range->durable);
    }
}

int statefile_save(struct state *state, const char *path)
{
    struct state_record *record;
    char *text = NULL;
    size_t length = 0, number = 0;
    FILE *output = open_memstream(&text, &length);

    if (!output)
        return -ENOMEM;
    pthread_mutex_lock(&state->lock);
    fputs(HEADER, output);
    TAILQ_FOREACH (record, &state->records, link) {
        record->number = number++;
        print_record(output, record);
    }
    bool failed = ferror(output);
    int error = fclose(output) != 0 || failed ? -ENOMEM : sealed_file_replace(path, text, length);
    state->may_append = !error;
    pthread_mutex_unlock(&state->lock);
    free(text);
    return error;
}

/* Marks the spans in the record too, since another worker's statefile_save discards the journal. */
static int print_synced(FILE *output, struct state_record *record, const struct generation_map *map,
                        const struct interval_span spans[], size_t count)
{
    uint64_t interval = record->stamp.interval;

    fprintf(output, "synced %zu", record->number);
    for (size_t i = 0; i < count; i++) {
        for (uint64_t first = spans[i].first, end; first < spans[i].end; first = end) {
            end = generation_map_run_end(map, first, spans[i].end);
            uint64_t offset = record->stamp.offset + first * interval,
                     length = (end - first) * interval;
            uint64_t generation = generation_map_get(map, first).generation;
            if (generation == 0)
                continue;
            if (state_mark_durable(record, offset, length, generation) != 0)
                return -ENOMEM;
            fprintf(output, " %" PRIu64 " %" PRIu64 " %" PRIu64, offset, length, generation);
        }
    }
    return fflush(output) != 0 ? -ENOMEM : 0;
}

int statefile_append(struct state *state, const char *path, struct state_record *record,
                     const struct generation_map *map, const struct interval_span spans[],
                     size_t count)
{
    char *line = NULL;
    size_t length = 0;
    FILE *output = open_memstream(&line, &length);

    if (!output)
        return -ENOMEM;
    pthread_mutex_lock(&state->lock);
    int error = print_synced(output, record, map, spans, count);
    if (!error)
        fprintf(output, LINE_CHECK, stamp_crc(line, length));
    bool failed = ferror(output);
    if (fclose(output) != 0 || failed)
        error = -ENOMEM;
    if (!error && state->may_append)
        state->may_append = sealed_file_append(path, line, length) == 0;
    bool appended = state->may_append;
    pthread_mutex_unlock(&state->lock);
    free(line);
    /* Nothing may follow a line that was cut short, so after a failure write the file anew. */
    return error || appended ? error : statefile_save(state, path);
}

static bool take_numbers(char **line, uint64_t numbers[], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *word = strsep(line, " ");
        if (!word)
            return false;
        if (value_parse_number(word, UINT64_MAX, &numbers[i]) != 0)
            return false;
    }
    return true;
}

/* Undoes print_word, in place. Returns NULL if there is no such word. */
static char *take_word(char **line)
{
    char *word = strsep(line, " "), *out = word;

    if (!word || !*word)
        return NULL;
    for (const char *in = word; *in; in++) {
        if (*in != '%') {
            *out++ = *in;
            continue;
        }
        if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
            return NULL;
        *out = (char)strtoul((char[]){in[1], in[2], '\0'}, NULL, 16);
        if (!*out++)
            return NULL;
        in += 2;
    }
    *out = '\0';
    return word;
}

/* Whether offset and length are whole intervals between `start` and `end`. */
static bool fits(uint64_t offset, uint64_t length, uint64_t interval, uint64_t start, uint64_t end)
{
    return offset >= start && offset < end && length > 0 && length <= end - offset &&
           offset % interval == 0 && length % interval == 0;
}

static int parse_record(struct state *state, char *line, unsigned version, bool kept)
{
    enum {
        FORMAT,
        RUN,
        FILE_ID,
        PATTERN,
        INTERVAL,
        OFFSET,
        LENGTH,
        FIELDS
    };
    uint64_t field[FIELDS] = {[FORMAT] = STAMP_FORMAT_1};
    size_t first = version == 1 ? RUN : FORMAT;
    struct problem unused;

    if (!take_numbers(&line, field + first, FIELDS - first) || field[FORMAT] < STAMP_FORMAT_1 ||
        field[FORMAT] > STAMP_FORMAT_2 || field[PATTERN] > UINT32_MAX || !field[INTERVAL] ||
        field[INTERVAL] > STAMP_MAX_INTERVAL ||
        !fits(field[OFFSET], field[LENGTH], field[INTERVAL], 0, STAMP_MAX_EXTENT))
        return -EINVAL;
    const char *path = take_word(&line), *pattern = NULL;
    if (line) {
        pattern = take_word(&line);
        if (!pattern || line || field[FORMAT] != STAMP_FORMAT_1 ||
            pattern_check(pattern, &unused) != 0)
            return -EINVAL;
    }
    if (!path)
        return -EINVAL;
    struct stamp stamp = {.run = field[RUN],
                          .file = field[FILE_ID],
                          .offset = field[OFFSET],
                          .pattern = (uint32_t)field[PATTERN],
                          .interval = (uint32_t)field[INTERVAL],
                          .format = (enum stamp_format)field[FORMAT]};
    struct state_record *record = state_add(state, path, pattern, &stamp, field[LENGTH]);
    if (!record)
        return -ENOMEM;
    record->kept = kept;
    return 0;
}

static int parse_range(struct state_record *record, char *line, bool unknown)
{
    enum {
        OFFSET,
        LENGTH,
        WRITTEN,
        DURABLE,
        FIELDS
    };
    uint64_t field[FIELDS] = {0};

    if (!record)
        return -EINVAL;
    if (!take_numbers(&line, field, unknown ? WRITTEN : FIELDS) || line)
        return -EINVAL;
    uint64_t start = record->stamp.offset, end = start + record->length;
    if (record->range_count > 0) {
        const struct state_range *last = &record->ranges[record->range_count - 1];
        start = last->offset + last->length;
    }
    if (!fits(field[OFFSET], field[LENGTH], record->stamp.interval, start, end) ||
        field[DURABLE] > field[WRITTEN] || field[WRITTEN] > INT64_MAX)
        return -EINVAL;
    return state_append_range(record,
                              (struct state_range){field[OFFSET], field[LENGTH], field[WRITTEN],
                                                   field[DURABLE], unknown});
}

static int parse_line(struct state *state, char *line, unsigned version)
{
    const char *kind = strsep(&line, " ");
    bool unknown = strcmp(kind, "unknown") == 0, kept = strcmp(kind, "kept") == 0;

    if (kept || strcmp(kind, "file") == 0)
        return parse_record(state, line, version, kept);
    if (unknown || strcmp(kind, "range") == 0)
        return parse_range(TAILQ_LAST(&state->records, state_records), line, unknown);
    return -EINVAL;
}

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static int parse_journal_line(struct state *state, char *line)
{
    enum {
        OFFSET,
        LENGTH,
        GENERATION,
        FIELDS
    };
    struct state_record *record = TAILQ_FIRST(&state->records);
    uint64_t number, field[FIELDS];
    int error = 0;

    if (strcmp(strsep(&line, " "), "synced") != 0 || !take_numbers(&line, &number, 1))
        return -EINVAL;
    for (; record && number > 0; number--)
        record = TAILQ_NEXT(record, link);
    while (line && !error) {
        if (!record || !take_numbers(&line, field, FIELDS) || field[GENERATION] > INT64_MAX ||
            !fits(field[OFFSET], field[LENGTH], record->stamp.interval, record->stamp.offset,
                  state_record_end(record)))
            return -EINVAL;
        error = state_mark_durable(record, field[OFFSET], field[LENGTH], field[GENERATION]);
    }
    return error;
}

static bool has_valid_check(const char *line, size_t length)
{
    char check[LINE_CHECK_SIZE + 1];

    if (length < LINE_CHECK_SIZE)
        return false;
    length -= LINE_CHECK_SIZE;
    snprintf(check, sizeof check, LINE_CHECK, stamp_crc(line, length));
    return memcmp(line + length, check, LINE_CHECK_SIZE) == 0;
}

/* A crash may leave anything in place of the last line. That line's sync had not been recorded yet,
 * so it is ignored; but a sound line after it means that the file has been damaged since. */
static int parse_journal(struct state *state, const char *bytes, size_t length,
                         unsigned *line_number)
{
    bool ended = false;

    for (const char *end; (end = memchr(bytes, '\n', length));) {
        size_t size = (size_t)(end + 1 - bytes);
        if (!has_valid_check(bytes, size)) {
            *line_number += !ended;
            ended = true;
        } else if (ended) {
            return -EINVAL;
        } else {
            char *line = strndup(bytes, size - LINE_CHECK_SIZE);
            int error = line ? parse_journal_line(state, line) : -ENOMEM;
            free(line);
            ++*line_number;
            if (error)
                return error;
        }
        bytes += size;
        length -= size;
    }
    return 0;
}

int statefile_parse(struct state *state, const char *bytes, size_t length, struct problem *problem)
{
    unsigned version = starts_with(bytes, length, HEADER_1) ? 1 : 2;
    size_t sealed = version == 1 ? length : sealed_file_length(bytes, length);
    bool known = version == 1 || starts_with(bytes, length, HEADER);

    problem->line = 0;
    if (!starts_with(bytes, length, MAGIC))
        return REFUSE(problem, "not a state file");
    if (!known && !starts_with(bytes, length, MAGIC "1\r") &&
        !starts_with(bytes, length, MAGIC "2\r"))
        return REFUSE(problem,
                      "not in version 1 or 2 of the format: use the release that wrote it");
    if (!known || !sealed_file_is_intact(bytes, sealed))
        return REFUSE(problem, "damaged or edited: its checksum does not match");
    char *text =
        strndup(bytes + strlen(HEADER), sealed - strlen(HEADER) - SEALED_FILE_TRAILER_SIZE);
    int error = text ? 0 : -ENOMEM;
    problem->line = 1;
    for (char *rest = text; !error && *rest; problem->line++)
        error = parse_line(state, strsep(&rest, "\n"), version);
    free(text);
    if (!error) {
        problem->line++; /* the trailer */
        error = parse_journal(state, bytes + sealed, length - sealed, &problem->line);
    }
    return error == -EINVAL ? REFUSE(problem, "this line is not valid") : error;
}

int statefile_load(struct state *state, const char *path, struct problem *problem)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return -errno;
    size_t size = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    int error;
    if (size == 0) {
        error = statefile_parse(state, "", 0, problem);
    } else {
        char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
        error = bytes == MAP_FAILED ? -errno : statefile_parse(state, bytes, size, problem);
        if (bytes != MAP_FAILED)
            munmap(bytes, size);
    }
    close(fd);
    return error;
}

int statefile_may_replace(const char *path, struct problem *problem)
{
    char start[sizeof MAGIC];
    struct stat status;
    size_t length = 0;

    if (stat(path, &status) != 0)
        return errno == ENOENT ? 0 : -errno;
    if (S_ISREG(status.st_mode)) {
        FILE *input = fopen(path, "re");
        if (!input)
            return -errno;
        length = fread(start, 1, sizeof start, input);
        fclose(input);
        if (status.st_size == 0 || starts_with(start, length, MAGIC))
            return 0;
    }
    return REFUSE(problem, "exists and is not a state file: choose another name");
}
