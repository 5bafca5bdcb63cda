#include "client/verify/report/plot.h"

#include "client/verify/base/units.h"
#include "client/verify/report/chart.h"
#include "common/base.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CHART_TOP = 126,
    CHART_PITCH = CHART_HEIGHT + 62,
    LEGEND_TOP = 56,
    LEGEND_PITCH = 22,
    LINEAR_RATIO = 20, /* where one line is more times another than this, the axis is logarithmic */
    FEWEST_SLOTS = 20,
    FEWEST_PER_SLOT = 4,
    CHARACTER_WIDTH = 7, /* about */
};

/* Red is left to the errors. */
static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#8e44ad",
                                      "#56b4e9", "#8c564b", "#cc79a7", "#9a9a00",
                                      "#1b2a6b", "#17becf", "#666666", "#004d33"};

static const struct {
    const char *name, *style, *colour;
} marks[TIMELINE_MARKS] = {
    [TIMELINE_IO_ERROR] = {"I/O errors", "io-error", "#000000"},
    [TIMELINE_BAD_DATA] = {"bad data", "bad-data", "#e00000"},
};

/* One line for each series in a chart. A share of 0 stands for the chart's rate. */
struct measure {
    const char *name;
    double share;
    double pen_width;
    const char *dashes;
};

static const struct measure rate[] = {{"rate", 0, 1.6, "none"}, {0}};
static const struct measure latencies[] = {
    {"p50", 50, 1.8, "none"}, {"p99", 99, 1.2, "5 3"}, {"max", 100, 1, "1 2"}, {0}};

static const struct panel {
    const char *title;
    enum chart_unit unit;
    const struct measure *measures;
} panels[] = {
    {"Throughput", CHART_BYTES, rate},
    {"Operations a second", CHART_COUNT, rate},
    {"Latency", CHART_NANOSECONDS, latencies},
};

/* The histories of all jobs, summed. */
struct plot {
    FILE *output;
    uint64_t length; /* of the time axis */
    bool phased;
    size_t series_count;
    const char *names[WINDOW_MAX_SERIES];
    struct history series[WINDOW_MAX_SERIES];
    struct history marks[TIMELINE_MARKS];
};

/* Every timeline of a run has the same series. Those without operations are left out. */
static void sum_histories(struct plot *plot, const struct timeline_set *set)
{
    const struct timeline *timeline;

    plot->length = MILLISECOND;
    for (size_t i = 0; i < WINDOW_MAX_SERIES; i++) {
        struct history *sum = &plot->series[plot->series_count];
        STAILQ_FOREACH(timeline, &set->timelines, link)
        {
            if (i >= timeline->series_count)
                continue;
            history_merge(sum, timeline->series[i].history);
            plot->names[plot->series_count] = timeline->label.series[i];
        }
        plot->series_count += sum->count > 0;
    }
    STAILQ_FOREACH(timeline, &set->timelines, link)
    {
        for (size_t i = 0; i < TIMELINE_MARKS; i++)
            history_merge(&plot->marks[i], timeline->mark_histories[i]);
        plot->phased = timeline->label.phased;
        if (timeline->ended)
            plot->length = MAX(plot->length, timeline->ended - set->origin);
    }
}

/* With hardly an operation to a slot, a steady rate would be drawn as a comb. */
static void widen_slots(struct plot *plot)
{
    uint64_t busiest = 0;

    for (size_t i = 0; i < plot->series_count; i++)
        busiest = MAX(busiest, plot->series[i].count);
    uint64_t slots = MIN(MAX(busiest / FEWEST_PER_SLOT, 2 * FEWEST_SLOTS), HISTORY_SLOTS);
    uint64_t reach = MAX(plot->length, plot->length / slots * HISTORY_SLOTS);
    for (size_t i = 0; i < plot->series_count; i++)
        history_extend(&plot->series[i], reach);
    for (size_t i = 0; i < TIMELINE_MARKS; i++)
        history_extend(&plot->marks[i], plot->length);
}

/* The part of a slot's time in which its series was going on. */
struct stretch {
    uint64_t start, end;
};

static struct stretch stretch_of(const struct history *history, size_t slot)
{
    uint64_t width = history_slot_width(history);

    return (struct stretch){MAX(slot * width, history->first),
                            MIN((slot + 1) * width, history->last)};
}

static double middle_in_seconds(struct stretch stretch)
{
    return (double)(stretch.start + stretch.end) / 2 / SECOND;
}

static double value_of(const struct history *history, size_t index, enum chart_unit unit,
                       const struct measure *measure)
{
    const struct history_slot *slot = &history->slots[index];

    if (measure->share > 0 && slot->count == 0)
        return NAN;
    if (measure->share > 0)
        return (double)(measure->share < 100 ? history_percentile(slot, measure->share)
                                             : slot->slowest);
    /* Operations that began before a slot count in it, so a sliver of one at the end would show as
     * a burst. They took at least as long as the slowest of them. */
    struct stretch stretch = stretch_of(history, index);
    uint64_t length =
        MAX(stretch.end - stretch.start, MIN(slot->slowest, history_slot_width(history)));
    return (double)(unit == CHART_BYTES ? slot->bytes : slot->count) * SECOND /
           (double)MAX(length, 1);
}

/* Returns the number of points. A series that moves no bytes has no throughput. */
static size_t trace(const struct plot *plot, size_t series, enum chart_unit unit,
                    const struct measure *measure, struct chart_point points[HISTORY_SLOTS])
{
    const struct history *history = &plot->series[series];
    uint64_t width = history_slot_width(history), bytes = 0;
    size_t count = 0;

    /* It is no part of the workload, whose rate it would often dwarf. */
    if (measure->share == 0 && strcmp(plot->names[series], "read_back") == 0)
        return 0;
    for (size_t slot = (size_t)(history->first / width); slot <= history->last / width; slot++) {
        points[count++] = (struct chart_point){middle_in_seconds(stretch_of(history, slot)),
                                               value_of(history, slot, unit, measure)};
        bytes += history->slots[slot].bytes;
    }
    return unit == CHART_BYTES && bytes == 0 ? 0 : count;
}

static void choose_scale(const struct plot *plot, const struct panel *panel, struct chart *chart)
{
    struct chart_point points[HISTORY_SLOTS];
    double lowest_peak = INFINITY;

    chart->least = INFINITY;
    for (size_t i = 0; i < plot->series_count; i++) {
        for (const struct measure *measure = panel->measures; measure->name; measure++) {
            size_t count = trace(plot, i, panel->unit, measure, points);
            double peak = 0;
            for (size_t j = 0; j < count; j++) {
                if (points[j].value > 0)
                    chart->least = fmin(chart->least, points[j].value);
                peak = fmax(peak, points[j].value);
            }
            chart->most = fmax(chart->most, peak);
            if (peak > 0)
                lowest_peak = fmin(lowest_peak, peak);
        }
    }
    chart->logarithmic =
        panel->unit == CHART_NANOSECONDS || chart->most > LINEAR_RATIO * lowest_peak;
}

static void draw_triangle(FILE *output, double x, int tip, const char *colour)
{
    fprintf(output, "<path d='M%.1f %dl-4 -8h8z' fill='%s'/>", x, tip, colour);
}

static void draw_marks(const struct plot *plot, const struct chart *chart, enum timeline_mark mark)
{
    const struct history *history = &plot->marks[mark];

    for (size_t slot = 0; slot < HISTORY_SLOTS; slot++) {
        if (history->slots[slot].count == 0)
            continue;
        double seconds = middle_in_seconds(stretch_of(history, slot)), x = chart_x(chart, seconds);
        fprintf(plot->output,
                "<g class='%s'><title>%s: %" PRIu64 " at %s</title>"
                "<path d='M%.1f %dv%d' stroke='%s' opacity='0.4'/>",
                marks[mark].style, marks[mark].name, history->slots[slot].count,
                units_time(seconds * SECOND).text, x, chart->top, CHART_HEIGHT, marks[mark].colour);
        /* One below the other, so that neither hides the other. */
        draw_triangle(plot->output, x, chart->top + (mark == TIMELINE_BAD_DATA ? 0 : 9),
                      marks[mark].colour);
        fputs("</g>\n", plot->output);
    }
}

/* Returns where the next key can start. */
static int draw_key(FILE *output, int x, int y, const struct chart_pen *pen, const char *name)
{
    fprintf(output, "<path d='M%d %dh20'", x, y - 4);
    chart_put_pen(output, pen);
    fprintf(output, "/><text x='%d' y='%d'>%s</text>\n", x + 25, y, name);
    return x + 38 + CHARACTER_WIDTH * (int)strlen(name);
}

static void draw_panel(const struct plot *plot, const struct panel *panel, int top)
{
    struct chart chart = {plot->output, panel->title, panel->unit, top,
                          .seconds = (double)plot->length / SECOND};
    struct chart_point points[HISTORY_SLOTS];
    int key_x = CHART_LEFT + 80;

    choose_scale(plot, panel, &chart);
    fprintf(plot->output, "<g aria-label='%s'>\n", panel->title);
    chart_draw_axes(&chart);
    for (enum timeline_mark mark = 0; mark < TIMELINE_MARKS; mark++)
        draw_marks(plot, &chart, mark);
    for (const struct measure *measure = panel->measures; measure->name; measure++) {
        struct chart_pen pen = {"#333", measure->pen_width, measure->dashes};
        if (measure->share > 0)
            key_x = draw_key(plot->output, key_x, top - 12, &pen, measure->name);
        for (size_t i = 0; i < plot->series_count; i++) {
            size_t count = trace(plot, i, panel->unit, measure, points);
            char name[64];
            snprintf(name, sizeof name, "%s %s", plot->names[i], measure->name);
            pen.colour = colours[i % ARRAY_LENGTH(colours)];
            /* In an even mix the writes would hide the reads, which come first. */
            pen.width = measure->pen_width;
            if (i == 0 && measure->share == 0 && !plot->phased)
                pen.width *= 2;
            if (count > 0)
                chart_draw_line(&chart, points, count, &pen, name);
        }
    }
    fputs("</g>\n", plot->output);
}

static void draw_legend(const struct plot *plot)
{
    int x = CHART_LEFT, y = LEGEND_TOP;

    for (size_t i = 0; i < plot->series_count; i++) {
        if (x > CHART_LEFT + CHART_WIDTH - 90) {
            x = CHART_LEFT;
            y += LEGEND_PITCH;
        }
        struct chart_pen pen = {colours[i % ARRAY_LENGTH(colours)], 3, "none"};
        x = draw_key(plot->output, x, y, &pen, plot->names[i]);
    }
    if (y == LEGEND_TOP)
        x = CHART_LEFT;
    y = LEGEND_TOP + LEGEND_PITCH;
    for (size_t i = 0; i < TIMELINE_MARKS; i++) {
        if (plot->marks[i].count == 0)
            continue;
        draw_triangle(plot->output, x + 10, y, marks[i].colour);
        fprintf(plot->output, "<text x='%d' y='%d'>%s: %" PRIu64 "</text>\n", x + 25, y,
                marks[i].name, plot->marks[i].count);
        x += 90 + CHARACTER_WIDTH * (int)strlen(marks[i].name);
    }
}

static void put_heading(FILE *output, const struct timeline_set *set, const char *result)
{
    const struct timeline *first = STAILQ_FIRST(&set->timelines), *timeline;
    size_t count = 0;

    STAILQ_FOREACH(timeline, &set->timelines, link)
    count++;
    chart_put_text(output, first ? first->label.job : "no job");
    if (count > 1)
        fprintf(output, ", %zu threads in all", count);
    fputs(": ", output);
    chart_put_text(output, result);
}

int plot_write(FILE *output, const struct timeline_set *set, const char *result)
{
    int height = FIRST_CHART_TOP + (int)ARRAY_LENGTH(panels) * CHART_PITCH - 24;
    struct plot *plot = calloc(1, sizeof *plot);

    if (!plot)
        return -ENOMEM;
    plot->output = output;
    sum_histories(plot, set);
    widen_slots(plot);
    fprintf(output,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n<title>",
            CHART_PAGE_WIDTH, height, CHART_PAGE_WIDTH, height);
    put_heading(output, set, result);
    fprintf(output,
            "</title>\n<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='30' font-size='17' font-weight='bold'>",
            CHART_LEFT);
    put_heading(output, set, result);
    fputs("</text>\n", output);
    draw_legend(plot);
    for (size_t i = 0; i < ARRAY_LENGTH(panels); i++)
        draw_panel(plot, &panels[i], FIRST_CHART_TOP + (int)i * CHART_PITCH);
    fputs("</svg>\n", output);
    free(plot);
    return 0;
}
