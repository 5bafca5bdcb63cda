#include "client/verify/measure/iolog.h"

#include "client/verify/measure/window.h"
#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFER_SIZE = 64 * 1024,
    LONGEST_LINE = 128,
};

/* Latency runs from submission here, so LAT repeats CLAT. SLAT stays empty, as fio's does with a
 * synchronous engine. */
enum log_kind {
    LOG_BW,
    LOG_IOPS,
    LOG_LAT,
    LOG_CLAT,
    LOG_SLAT,
    LOG_KINDS
};

struct log_file {
    FILE *stream; /* NULL if this kind is not wanted */
    char *path;
    size_t unflushed;
    int error;
    char buffer[BUFFER_SIZE];
};

struct iolog {
    const struct job_logs *options;
    uint64_t began;
    uint64_t first_millisecond; /* what the time column says for `began` */
    struct window window;       /* its length is 0 for a line for each I/O */
    struct log_file files[LOG_KINDS];
};

/* What one line of each file says. */
struct entry {
    uint64_t time;
    enum direction direction;
    uint64_t block_size, offset;
};

bool iolog_is_wanted(const struct job_logs *options)
{
    return options->bandwidth || options->iops || options->latency;
}

static void flush(struct log_file *file)
{
    if (fflush(file->stream) != 0 && !file->error)
        file->error = -errno;
    file->unflushed = 0;
}

static void put_line(struct iolog *log, enum log_kind kind, const struct entry *entry,
                     uint64_t value)
{
    struct log_file *file = &log->files[kind];
    char offset[32] = "";

    if (!file->stream || file->error)
        return;
    if (log->options->offsets)
        snprintf(offset, sizeof offset, "%" PRIu64 ", ", entry->offset);
    /* The last column is the command's priority. */
    int length = fprintf(file->stream, "%" PRIu64 ", %" PRIu64 ", %d, %" PRIu64 ", %s0\n",
                         log->first_millisecond + (entry->time - log->began) / MILLISECOND, value,
                         entry->direction == DIRECTION_WRITE, entry->block_size, offset);
    file->unflushed += (size_t)MAX(length, 0);
    /* Each write(2) has whole lines, since jobs may append to one file. */
    if (file->unflushed > BUFFER_SIZE - LONGEST_LINE)
        flush(file);
}

static uint64_t per_second(double amount, uint64_t nanoseconds)
{
    return (uint64_t)(amount * (double)SECOND / (double)MAX(nanoseconds, 1) + 0.5);
}

static void put_latency(struct iolog *log, const struct entry *entry, uint64_t latency)
{
    put_line(log, LOG_LAT, entry, latency);
    put_line(log, LOG_CLAT, entry, latency);
}

static void put_window(void *context, size_t series, const struct window_sums *sums, uint64_t end,
                       uint64_t length)
{
    struct iolog *log = context;
    struct entry entry = {.time = end, .direction = (enum direction)series};

    put_line(log, LOG_BW, &entry, per_second((double)sums->bytes / KIB, length));
    put_line(log, LOG_IOPS, &entry, per_second((double)sums->count, length));
    if (sums->count > 0)
        put_latency(log, &entry,
                    log->options->maximum ? sums->slowest : sums->latency_sum / sums->count);
}

void iolog_add(struct iolog *log, enum direction direction, uint64_t now, uint64_t offset,
               uint64_t bytes, uint64_t latency)
{
    struct entry entry = {now, direction, bytes, offset};

    if (log->window.length) {
        window_add(&log->window, direction, now, bytes, latency);
        return;
    }
    put_line(log, LOG_BW, &entry, per_second((double)bytes / KIB, latency));
    put_line(log, LOG_IOPS, &entry, 1);
    put_latency(log, &entry, latency);
}

static char *path_of(const struct job *job, const char *prefix, enum log_kind kind, size_t number,
                     const struct rank *rank)
{
    static const char *const names[LOG_KINDS] = {"bw", "iops", "lat", "clat", "slat"};
    char suffix[32] = "", *path;

    if (job->logs.per_job)
        snprintf(suffix, sizeof suffix, ".%zu", number);
    if (asprintf(&path, "%s_%s%s.log", *prefix ? prefix : job->name, names[kind], suffix) < 0)
        return NULL;
    char *ranked = rank_path(rank, rank->own, path);
    free(path);
    return ranked;
}

struct iolog *iolog_open(const struct job *job, size_t number, const struct rank *rank)
{
    const struct job_logs *options = &job->logs;
    const char *prefixes[LOG_KINDS] = {options->bandwidth, options->iops, options->latency,
                                       options->latency, options->latency};
    struct iolog *log = calloc(1, sizeof *log);

    if (!log) {
        log_line("job %s: no memory for its logs", job->name);
        return NULL;
    }
    log->options = options;
    for (enum log_kind kind = 0; kind < LOG_KINDS; kind++) {
        struct log_file *file = &log->files[kind];
        if (!prefixes[kind])
            continue;
        file->path = path_of(job, prefixes[kind], kind, number, rank);
        file->stream = file->path ? fopen(file->path, options->per_job ? "we" : "ae") : NULL;
        if (!file->stream) {
            log_line("cannot write %s: %s", file->path ? file->path : "a log", strerror(errno));
            iolog_close(log, 0);
            return NULL;
        }
        setvbuf(file->stream, file->buffer, _IOFBF, sizeof file->buffer);
    }
    return log;
}

void iolog_begin(struct iolog *log, uint64_t now, uint64_t now_since_1970)
{
    uint64_t length = log->options->window_ms * MILLISECOND;

    log->began = now;
    log->window = (struct window){length, now + length, .closed = put_window, .context = log};
    log->first_millisecond = log->options->unix_epoch ? now_since_1970 : 0;
}

int iolog_close(struct iolog *log, uint64_t now)
{
    int error = 0;

    if (log->window.length)
        window_finish(&log->window, now);
    for (struct log_file *file = log->files; file < log->files + LOG_KINDS; file++) {
        if (file->stream && fclose(file->stream) != 0 && !file->error)
            file->error = -errno;
        if (file->error) {
            log_line("cannot write %s: %s", file->path, strerror(-file->error));
            error = file->error;
        }
        free(file->path);
    }
    free(log);
    return error;
}
