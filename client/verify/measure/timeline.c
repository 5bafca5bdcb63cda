#include "client/verify/measure/timeline.h"

#include "client/verify/base/date.h"
#include "common/base.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* fio's default for bwavgtime and iopsavgtime. */
#define SAMPLE_WINDOW (500 * MILLISECOND)

void timeline_set_init(struct timeline_set *set, bool keeps_histories, bool keeps_totals)
{
    *set = (struct timeline_set){keeps_histories, keeps_totals, .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&set->timelines);
}

static void free_timeline(struct timeline *timeline)
{
    if (timeline->log)
        iolog_close(timeline->log, clock_now());
    for (size_t i = 0; i < timeline->series_count; i++) {
        free(timeline->series[i].history);
        free(timeline->series[i].totals);
    }
    for (size_t i = 0; i < TIMELINE_MARKS; i++)
        free(timeline->mark_histories[i]);
    free(timeline);
}

void timeline_set_free(struct timeline_set *set)
{
    for (struct timeline *timeline; (timeline = STAILQ_FIRST(&set->timelines));) {
        STAILQ_REMOVE_HEAD(&set->timelines, link);
        free_timeline(timeline);
    }
}

/* Returns NULL for what is not wanted, and notes if that is for want of memory. */
static void *allocate_if(bool wanted, size_t size, bool *failed)
{
    void *memory = wanted ? calloc(1, size) : NULL;

    *failed |= wanted && !memory;
    return memory;
}

struct timeline *timeline_new(struct timeline_set *set, const struct timeline_label *label)
{
    struct timeline *timeline = calloc(1, sizeof *timeline);
    bool failed = false;

    if (!timeline)
        return NULL;
    timeline->set = set;
    timeline->label = *label;
    pthread_mutex_init(&timeline->totals_lock, NULL);
    while (label->series[timeline->series_count]) {
        assert(timeline->series_count < WINDOW_MAX_SERIES);
        struct timeline_series *series = &timeline->series[timeline->series_count++];
        series->history = allocate_if(set->keeps_histories, sizeof *series->history, &failed);
        series->totals = allocate_if(set->keeps_totals, sizeof *series->totals, &failed);
    }
    for (size_t i = 0; i < TIMELINE_MARKS; i++)
        timeline->mark_histories[i] =
            allocate_if(set->keeps_histories, sizeof(struct history), &failed);
    if (failed) {
        free_timeline(timeline);
        return NULL;
    }
    pthread_mutex_lock(&set->lock);
    STAILQ_INSERT_TAIL(&set->timelines, timeline, link);
    pthread_mutex_unlock(&set->lock);
    return timeline;
}

static void take_sample(void *context, size_t series, const struct window_sums *sums, uint64_t end,
                        uint64_t length)
{
    struct timeline *timeline = context;
    double seconds = (double)length / SECOND;

    (void)end;
    rate_samples_add(&timeline->series[series].kibibytes, (double)sums->bytes / KIB / seconds);
    rate_samples_add(&timeline->series[series].operations, (double)sums->count / seconds);
}

static void forget_samples_and_totals(struct timeline *timeline)
{
    pthread_mutex_lock(&timeline->totals_lock);
    for (size_t i = 0; i < timeline->series_count; i++) {
        struct timeline_series *series = &timeline->series[i];
        series->kibibytes = series->operations = (struct rate_samples){0};
        if (series->totals)
            memset(series->totals, 0, sizeof *series->totals);
    }
    pthread_mutex_unlock(&timeline->totals_lock);
}

void timeline_begin(struct timeline *timeline)
{
    uint64_t now = clock_now(), no_origin = 0;

    if (timeline->began)
        forget_samples_and_totals(timeline);
    atomic_compare_exchange_strong(&timeline->set->origin, &no_origin, now);
    timeline->began_since_1970 = date_in_milliseconds();
    timeline->window = (struct window){SAMPLE_WINDOW, now + SAMPLE_WINDOW, .closed = take_sample,
                                       .context = timeline};
    getrusage(RUSAGE_THREAD, &timeline->usage_before);
    if (timeline->log)
        iolog_begin(timeline->log, now, timeline->began_since_1970);
    timeline->began = now;
}

/* What comes before the origin, such as a failed layout, is put at 0. */
static uint64_t since_origin(const struct timeline *timeline, uint64_t now)
{
    uint64_t origin = timeline->set->origin;

    return origin && now > origin ? now - origin : 0;
}

static void add_to_totals(struct timeline *timeline, struct timeline_totals *totals, uint64_t now,
                          uint64_t bytes, uint64_t latency)
{
    pthread_mutex_lock(&timeline->totals_lock);
    if (totals->stats.count == 0)
        totals->first = now - latency;
    totals->last = now;
    stats_add(&totals->stats, bytes, latency);
    pthread_mutex_unlock(&timeline->totals_lock);
}

void timeline_add(struct timeline *timeline, size_t series, uint64_t now, uint64_t offset,
                  uint64_t bytes, uint64_t latency)
{
    const struct timeline_series *kept = &timeline->series[series];

    window_add(&timeline->window, series, now, bytes, latency);
    if (timeline->log && series < DIRECTIONS)
        iolog_add(timeline->log, (enum direction)series, now, offset, bytes, latency);
    if (kept->history)
        history_add(kept->history, since_origin(timeline, now), bytes, latency);
    if (kept->totals)
        add_to_totals(timeline, kept->totals, now, bytes, latency);
}

void timeline_mark(struct timeline *timeline, enum timeline_mark mark)
{
    if (!timeline)
        return;
    timeline->mark_counts[mark]++;
    if (timeline->mark_histories[mark])
        history_add(timeline->mark_histories[mark], since_origin(timeline, clock_now()), 0, 0);
}

int timeline_end(struct timeline *timeline)
{
    /* Under the lock, so that no reader of the totals has seen the job running at a later time. */
    pthread_mutex_lock(&timeline->totals_lock);
    uint64_t now = clock_now();
    timeline->ended = now;
    pthread_mutex_unlock(&timeline->totals_lock);

    getrusage(RUSAGE_THREAD, &timeline->usage_after);
    window_advance(&timeline->window, now);
    int error = timeline->log ? iolog_close(timeline->log, now) : 0;
    timeline->log = NULL;
    return error;
}
