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
#define HEADER MAGIC "1\n"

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

    fprintf(output, "file %" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRIu32 " %" PRIu64 " %" PRIu64 " ",
            stamp->run, stamp->file, stamp->pattern, stamp->interval, stamp->offset,
            record->length);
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
    const struct state_record *record;
    char *text = NULL;
    size_t length = 0;
    FILE *output = open_memstream(&text, &length);

    if (!output)
        return -ENOMEM;
    pthread_mutex_lock(&state->lock);
    fputs(HEADER, output);
    TAILQ_FOREACH (record, &state->records, link)
        print_record(output, record);
    bool failed = ferror(output);
    int error = fclose(output) != 0 || failed ? -ENOMEM : sealed_file_replace(path, text, length);
    pthread_mutex_unlock(&state->lock);
    free(text);
    return error;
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

static int parse_record(struct state *state, char *line)
{
    enum {
        RUN,
        FILE_ID,
        PATTERN,
        INTERVAL,
        OFFSET,
        LENGTH,
        FIELDS
    };
    uint64_t field[FIELDS];
    struct problem unused;

    if (!take_numbers(&line, field, FIELDS) || field[PATTERN] > UINT32_MAX || !field[INTERVAL] ||
        field[INTERVAL] % STAMP_SECTOR || field[INTERVAL] > STAMP_MAX_INTERVAL ||
        !fits(field[OFFSET], field[LENGTH], field[INTERVAL], 0, STAMP_MAX_EXTENT))
        return -EINVAL;
    const char *path = take_word(&line), *pattern = NULL;
    if (line) {
        pattern = take_word(&line);
        if (!pattern || line || pattern_check(pattern, &unused) != 0)
            return -EINVAL;
    }
    if (!path)
        return -EINVAL;
    struct stamp stamp = {field[RUN], field[FILE_ID],           field[OFFSET],
                          0,          (uint32_t)field[PATTERN], (uint32_t)field[INTERVAL]};
    return state_add(state, path, pattern, &stamp, field[LENGTH]) ? 0 : -ENOMEM;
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

static int parse_line(struct state *state, char *line)
{
    const char *kind = strsep(&line, " ");
    bool unknown = strcmp(kind, "unknown") == 0;

    if (strcmp(kind, "file") == 0)
        return parse_record(state, line);
    if (unknown || strcmp(kind, "range") == 0)
        return parse_range(TAILQ_LAST(&state->records, state_records), line, unknown);
    return -EINVAL;
}

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

int statefile_parse(struct state *state, const char *bytes, size_t length, struct problem *problem)
{
    problem->line = 0;
    if (!starts_with(bytes, length, MAGIC))
        return REFUSE(problem, "not a state file");
    if (!sealed_file_is_intact(bytes, length) && starts_with(bytes, length, MAGIC "1"))
        return REFUSE(problem, "damaged or edited: its checksum does not match");
    if (!starts_with(bytes, length, HEADER))
        return REFUSE(problem, "not in version 1 of the format: use the release that wrote it");
    char *text =
        strndup(bytes + strlen(HEADER), length - strlen(HEADER) - SEALED_FILE_TRAILER_SIZE);
    int error = text ? 0 : -ENOMEM;
    problem->line = 1;
    for (char *rest = text; !error && *rest; problem->line++)
        error = parse_line(state, strsep(&rest, "\n"));
    free(text);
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
