#include "client/verify/report/status.h"

#include "client/verify/report/fields.h"
#include "client/verify/report/job_sum.h"
#include "client/verify/report/output.h"
#include "client/verify/report/stats_json.h"
#include "common/base.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* A series counts as still going on if it had an operation this shortly before the job's last. */
#define RECENT (100 * MILLISECOND)

/* A copy, so that the job is not held up while the JSON is made. */
struct snapshot {
    struct timeline_totals totals[WINDOW_MAX_SERIES];
};

static void take_snapshot(struct snapshot *snapshot, struct timeline *timeline)
{
    size_t count = timeline->series_count;
    uint64_t last = 0;

    pthread_mutex_lock(&timeline->totals_lock);
    for (size_t i = 0; i < count; i++) {
        snapshot->totals[i] = *timeline->series[i].totals;
        last = MAX(last, snapshot->totals[i].last);
    }
    uint64_t until = timeline->ended ? timeline->ended : clock_now();
    pthread_mutex_unlock(&timeline->totals_lock);

    /* The time of what is going on runs with the job's, so that its rate falls during a stall, and
     * stays down if the job ends in one. */
    for (size_t i = 0; i < count; i++) {
        struct timeline_totals *totals = &snapshot->totals[i];
        bool going_on = totals->last + RECENT >= last;
        if (timeline->label.phased)
            going_on = totals->last == last;
        if (totals->stats.count > 0)
            totals->stats.elapsed = (going_on ? until : totals->last) - totals->first;
    }
}

/* Puts a series where the final report has it. */
static void add_series(json_t *job, const char *name, const struct stats *stats)
{
    json_t *phases = json_object_get(job, "phases");

    if (phases) {
        if (stats->count > 0)
            json_object_set_new(phases, name, stats_to_json(stats, NULL, NULL));
    } else if (strcmp(name, "sync") == 0) {
        json_object_set_new(job, name, sync_stats_to_json(stats, NULL));
    } else {
        json_t *parent = strcmp(name, "read_back") == 0 ? json_object_get(job, "verify") : job;
        json_object_set_new(parent, name, stats_to_json(stats, NULL, NULL));
    }
}

static json_t *job_so_far(struct timeline *timeline, struct snapshot *snapshot)
{
    const struct timeline_label *label = &timeline->label;
    json_t *job = json_pack("{so si sI s{sI}}", "jobname", field_text(label->job), "groupid",
                            (int)label->group, "total_err",
                            (json_int_t)timeline->mark_counts[TIMELINE_IO_ERROR], "verify",
                            "failed_checks", (json_int_t)timeline->mark_counts[TIMELINE_BAD_DATA]);

    if (label->phased)
        json_object_set_new(job, "phases", json_object());
    take_snapshot(snapshot, timeline);
    for (size_t i = 0; i < timeline->series_count; i++)
        add_series(job, label->series[i], &snapshot->totals[i].stats);
    return job;
}

static void print_status(const struct status *status, uint64_t elapsed)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    json_t *jobs = json_array();
    struct timeline *timeline;
    bool complete = snapshot != NULL;

    pthread_mutex_lock(&status->timelines->lock);
    STAILQ_FOREACH(timeline, &status->timelines->timelines, link)
    {
        if (complete)
            complete = job_sum_append(jobs, job_so_far(timeline, snapshot),
                                      timeline->label.group_reporting);
    }
    pthread_mutex_unlock(&status->timelines->lock);
    json_t *report =
        json_pack("{si ss sb sI so}", "format", REPORT_FORMAT, "version", PACKAGE_VERSION,
                  "interim", true, "elapsed_ms", (json_int_t)(elapsed / MILLISECOND), "jobs", jobs);
    if (complete && json_array_size(json_object_get(report, "jobs")) > 0) {
        output_report(status->output, report, status->as_json);
        fflush(status->output);
    }
    json_decref(report);
    free(snapshot);
}

static void *print_until_stopped(void *argument)
{
    struct status *status = argument;
    uint64_t began = clock_now(), due = began + status->interval;

    pthread_mutex_lock(&status->lock);
    while (!status->stopping) {
        struct timespec until = {(time_t)(due / SECOND), (long)(due % SECOND)};
        if (pthread_cond_clockwait(&status->wake, &status->lock, CLOCK_MONOTONIC, &until) == 0)
            continue;
        pthread_mutex_unlock(&status->lock);
        print_status(status, clock_now() - began);
        /* Times that have gone by while printing are left out. */
        due += ((clock_now() - due) / status->interval + 1) * status->interval;
        pthread_mutex_lock(&status->lock);
    }
    pthread_mutex_unlock(&status->lock);
    return NULL;
}

int status_start(struct status *status)
{
    sigset_t all, before;

    if (!status->interval)
        return 0;
    pthread_mutex_init(&status->lock, NULL);
    pthread_cond_init(&status->wake, NULL);
    /* The new thread inherits this mask, and so leaves all signals to the main one. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int error = pthread_create(&status->thread, NULL, print_until_stopped, status);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

void status_stop(struct status *status)
{
    if (!status->interval)
        return;
    pthread_mutex_lock(&status->lock);
    status->stopping = true;
    pthread_cond_signal(&status->wake);
    pthread_mutex_unlock(&status->lock);
    pthread_join(status->thread, NULL);
}
