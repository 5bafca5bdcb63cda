#include "client/verify/report/tally.h"

#include "client/verify/base/date.h"
#include "client/verify/report/fields.h"
#include "client/verify/report/stats_json.h"
#include "common/base.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int tally_init(struct tally *tally, const struct job *job, const char *const phases[],
               struct timeline_set *timelines)
{
    struct timeline_label label = {job->name, .group_reporting = true, .phased = true,
                                   .series = phases};

    *tally = (struct tally){.job = job,
                            .stats = calloc(WINDOW_MAX_SERIES, sizeof *tally->stats),
                            .timeline = timeline_new(timelines, &label),
                            .faults = json_object()};
    return tally->stats && tally->timeline && tally->faults ? 0 : -ENOMEM;
}

void tally_free(struct tally *tally)
{
    free(tally->stats);
    json_decref(tally->faults);
}

void tally_begin_phase(struct tally *tally, size_t phase)
{
    tally->phase = phase;
    if (!tally->first_starts[phase])
        tally->first_starts[phase] = date_in_microseconds();
    tally->phase_began = clock_now();
}

void tally_end_phase(struct tally *tally)
{
    tally->stats[tally->phase].elapsed += clock_now() - tally->phase_began;
}

uint64_t tally_count(struct tally *tally, uint64_t began, uint64_t bytes)
{
    uint64_t now = clock_now();

    stats_add(&tally->stats[tally->phase], bytes, now - began);
    timeline_add(tally->timeline, tally->phase, now, 0, bytes, now - began);
    return now;
}

void tally_fault(struct tally *tally, const char *path, const char *kind, const char *format, ...)
{
    char key[PATH_MAX + 32], detail[PATH_MAX];
    va_list arguments;

    snprintf(key, sizeof key, "%s %s", kind, path);
    if (json_object_get(tally->faults, key))
        return;
    if (tally->fault_count++ == 0)
        log_line("bad data in %s (%s)", path, kind);
    timeline_mark(tally->timeline, TIMELINE_BAD_DATA);
    if (json_object_size(tally->faults) == TALLY_MAX_LISTED)
        return;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    json_object_set_new_nocheck(tally->faults, key,
                                json_pack("{so ss ss so}", "file", field_text(path), "kind", kind,
                                          "phase", tally->timeline->label.series[tally->phase],
                                          "detail", field_text(detail)));
}

void tally_fail(struct tally *tally, const char *what, const char *path, int error,
                const char *cause)
{
    log_limited(&tally->log_limit, "cannot %s %s: %s", what, path,
                cause ? cause : strerror(-error));
    timeline_mark(tally->timeline, TIMELINE_IO_ERROR);
    if (tally->error_count++ == 0)
        tally->first_error = -error;
}

int tally_status(const struct tally *tally, int interrupted)
{
    if (tally->error_count > 0)
        return EXIT_IO_ERROR;
    if (tally->fault_count > 0)
        return EXIT_BAD_DATA;
    return interrupted ? EXIT_SIGNAL + interrupted : EXIT_SUCCESS;
}

static json_t *phases_to_json(const struct tally *tally, size_t first, size_t end)
{
    const struct timeline *timeline = tally->timeline;
    json_t *phases = json_object();
    struct percentiles extra;

    percentiles_parse(&extra, tally->job->percentiles);
    for (size_t i = first; i < MIN(end, timeline->series_count); i++) {
        if (tally->stats[i].count == 0)
            continue;
        json_t *phase = stats_to_json(&tally->stats[i], &timeline->series[i], &extra);
        field_set_integer(phase, "start_us", tally->first_starts[i]);
        json_object_set_new(phases, timeline->label.series[i], phase);
    }
    return phases;
}

static json_t *verify_to_json(const struct tally *tally)
{
    json_t *errors = json_array(), *fault;
    const char *key;

    json_object_foreach (tally->faults, key, fault)
        json_array_append(errors, fault);
    return json_pack("{sb sI sI sI sI so}", "enabled", true, "checked_files",
                     (json_int_t)tally->checked_files, "unchecked_files",
                     (json_int_t)tally->unchecked_files, "checked_bytes",
                     (json_int_t)tally->checked_bytes, "unlisted_errors",
                     (json_int_t)(tally->fault_count - json_array_size(errors)), "errors", errors);
}

json_t *tally_to_json(const struct tally *tally, json_t *options, size_t first_delay)
{
    int error = tally->first_error;

    if (!error && tally->fault_count > 0)
        error = EILSEQ;
    if (tally->job->percentiles)
        json_object_set_new(options, "percentile_list", field_text(tally->job->percentiles));
    json_t *job = json_pack("{so si so si sI so so}", "jobname", field_text(tally->job->name),
                            "groupid", 0, "job options", options, "error", error, "total_err",
                            (json_int_t)tally->error_count, "phases",
                            phases_to_json(tally, 0, first_delay), "verify", verify_to_json(tally));
    if (first_delay < tally->timeline->series_count)
        json_object_set_new(job, "delays", phases_to_json(tally, first_delay, SIZE_MAX));
    return job;
}
