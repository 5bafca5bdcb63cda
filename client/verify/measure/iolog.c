#include "client/verify/measure/iolog.h"

#include "client/verify/measure/stats.h"
#include "client/verify/measure/window.h"
#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFER_SIZE = 64 * 1024,
    LONGEST_LINE = 128, /* but for a histogram's, which is flushed at once */
    /* fio's bins are the first of a struct stats, and its last also takes all above 17 seconds. */
    HISTOGRAM_BINS = 1856,
};

/* Latency runs from submission here, so LAT repeats CLAT. SLAT stays empty, as fio's does with a
 * synchronous engine. */
enum log_kind {
    LOG_BW,
    LOG_IOPS,
    LOG_LAT,
    LOG_CLAT,
    LOG_SLAT,
    LOG_HISTOGRAM,
    LOG_KINDS
};

struct log_file {
    FILE *stream; /* NULL if this kind is not wanted */
    char *path;
    size_t unflushed;
    int error;
    char buffer[BUFFER_SIZE];
};

/* One direction's latencies since its last line. */
struct histogram {
    uint64_t due;        /* the first I/O to end after this closes the line */
    uint64_t block_size; /* of the last I/O; 0 if there has been none */
    uint64_t bins[HISTOGRAM_BINS];
};

struct iolog {
    const struct job_logs *options;
    uint64_t began;
    uint64_t first_millisecond; /* what the time column says for `began` */
    struct window window;       /* its length is 0 for a line for each I/O */
    struct histogram histograms[DIRECTIONS];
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
    return options->bandwidth || options->iops || options->latency || options->histogram;
}

static void flush(struct log_file *file)
{
    if (fflush(file->stream) != 0 && !file->error)
        file->error = -errno;
    file->unflushed = 0;
}

static uint64_t time_column(const struct iolog *log, uint64_t time)
{
    return log->first_millisecond + (time - log->began) / MILLISECOND;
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
                         time_column(log, entry->time), value, entry->direction == DIRECTION_WRITE,
                         entry->block_size, offset);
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

static void put_histogram(struct iolog *log, enum direction direction, uint64_t now)
{
    struct log_file *file = &log->files[LOG_HISTOGRAM];
    struct histogram *histogram = &log->histograms[direction];
    uint64_t stride = UINT64_C(1) << log->options->coarseness, sum = 0;
    uint64_t length = log->options->histogram_ms * MILLISECOND;

    fprintf(file->stream, "%" PRIu64 ", %d, %" PRIu64, time_column(log, now),
            direction == DIRECTION_WRITE, histogram->block_size);
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++) {
        sum += histogram->bins[bin];
        if ((bin + 1) % stride == 0) {
            fprintf(file->stream, ", %" PRIu64, sum);
            sum = 0;
        }
    }
    fputc('\n', file->stream);
    flush(file);
    *histogram = (struct histogram){.due = now + length - (now - log->began) % length};
}

static void add_to_histogram(struct iolog *log, const struct entry *entry, uint64_t latency)
{
    struct histogram *histogram = &log->histograms[entry->direction];

    histogram->bins[MIN(stats_bin_of(latency), HISTOGRAM_BINS - 1)]++;
    histogram->block_size = entry->block_size;
    if (entry->time >= histogram->due)
        put_histogram(log, entry->direction, entry->time);
}

void iolog_add(struct iolog *log, enum direction direction, uint64_t now, uint64_t offset,
               uint64_t bytes, uint64_t latency)
{
    struct entry entry = {now, direction, bytes, offset};

    if (log->options->histogram && log->options->histogram_ms)
        add_to_histogram(log, &entry, latency);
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
    static const char *const names[LOG_KINDS] = {"bw", "iops", "lat", "clat", "slat", "clat_hist"};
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
    const char *prefixes[LOG_KINDS] = {options->bandwidth, options->iops,    options->latency,
                                       options->latency,   options->latency, options->histogram};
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
    for (size_t i = 0; i < DIRECTIONS; i++)
        log->histograms[i] =
            (struct histogram){.due = now + log->options->histogram_ms * MILLISECOND};
    log->first_millisecond = log->options->unix_epoch ? now_since_1970 : 0;
}

int iolog_close(struct iolog *log, uint64_t now)
{
    int error = 0;

    if (log->window.length)
        window_finish(&log->window, now);
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        if (log->histograms[direction].block_size > 0)
            put_histogram(log, direction, now);
    }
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
