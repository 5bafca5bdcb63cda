#include "client/verify/report/chart.h"

#include "common/base.h"
#include "common/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    VALUE_TICKS = 5, /* at most */
    TIME_TICKS = 10,
    LONGEST_TEXT = 200,
};

/* The names of a unit's multiples, each `step` times the one before. */
struct scale {
    double step;
    const char *names[7];
};

static const struct scale scales[] = {
    [CHART_BYTES] = {1024, {" B/s", " KiB/s", " MiB/s", " GiB/s", " TiB/s"}},
    [CHART_COUNT] = {1000, {"", " k", " M", " G"}},
    [CHART_NANOSECONDS] = {1000, {" ns", " µs", " ms", " s"}},
};

void chart_put_text(FILE *output, const char *text)
{
    char escaped[LONGEST_TEXT];

    log_escape(escaped, sizeof escaped, text, strlen(text));
    for (const char *at = escaped; *at; at++) {
        /* U+FFFE and U+FFFF are sound UTF-8, but XML has no such characters. */
        if (strncmp(at, "\xef\xbf\xbe", 3) == 0 || strncmp(at, "\xef\xbf\xbf", 3) == 0) {
            fputs("&#xfffd;", output);
            at += 2;
        } else if (strchr("<>&", *at)) {
            fprintf(output, "&#%d;", *at);
        } else {
            fputc(*at, output);
        }
    }
}

void chart_put_pen(FILE *output, const struct chart_pen *pen)
{
    fprintf(output, " stroke='%s' stroke-width='%g' stroke-dasharray='%s'", pen->colour, pen->width,
            pen->dashes);
}

double chart_x(const struct chart *chart, double seconds)
{
    return CHART_LEFT + CHART_WIDTH * fmin(seconds / chart->seconds, 1);
}

static double chart_y(const struct chart *chart, double value)
{
    double share = value / chart->most;

    if (chart->logarithmic)
        share = log(fmax(value / chart->least, 1)) / log(chart->most / chart->least);
    return chart->top + CHART_HEIGHT * (1 - share);
}

/* The least of 1, 2 and 5 times a power of ten that cuts `span` into at most `ticks` steps. */
static double round_step(double span, int ticks)
{
    static const double factors[] = {1, 2, 5};
    double power = pow(10, floor(log10(span / ticks)));

    for (size_t i = 0; i < ARRAY_LENGTH(factors); i++) {
        if (factors[i] * power * ticks >= span)
            return factors[i] * power;
    }
    return 10 * power;
}

/* The largest multiple that `value` reaches. */
static size_t multiple_for(const struct scale *scale, double value)
{
    size_t multiple = 0;

    while (value >= pow(scale->step, (double)multiple + 1) && scale->names[multiple + 1])
        multiple++;
    return multiple;
}

static void draw_value_tick(const struct chart *chart, double value, size_t multiple)
{
    const struct scale *scale = &scales[chart->unit];
    double y = chart_y(chart, value);

    fprintf(chart->output,
            "<path d='M%d %.1fh%d' stroke='#e2e2e2'/>"
            "<text x='%d' y='%.1f' text-anchor='end'>%g%s</text>\n",
            CHART_LEFT, y, CHART_WIDTH, CHART_LEFT - 8, y + 4,
            value / pow(scale->step, (double)multiple), value > 0 ? scale->names[multiple] : "");
}

static void draw_linear_axis(struct chart *chart)
{
    const struct scale *scale = &scales[chart->unit];
    double most = fmax(chart->most, 1);
    size_t multiple = multiple_for(scale, most);
    double unit = pow(scale->step, (double)multiple);
    double step = round_step(most / unit, VALUE_TICKS) * unit;
    int steps = (int)ceil(most / step);

    chart->least = 0;
    chart->most = steps * step;
    for (int i = 0; i <= steps; i++)
        draw_value_tick(chart, i * step, multiple);
}

/* 1, 10 and 100 of each multiple. */
static double logarithmic_tick(const struct chart *chart, int index)
{
    div_t parts = div(index, 3);

    return pow(scales[chart->unit].step, parts.quot) * pow(10, parts.rem);
}

static void draw_logarithmic_axis(struct chart *chart)
{
    int lowest = 0;

    while (logarithmic_tick(chart, lowest + 1) <= fmin(chart->least, chart->most))
        lowest++;
    int highest = lowest + 1;
    while (logarithmic_tick(chart, highest) < chart->most)
        highest++;
    chart->least = logarithmic_tick(chart, lowest);
    chart->most = logarithmic_tick(chart, highest);
    for (int i = lowest; i <= highest; i++) {
        double value = logarithmic_tick(chart, i);
        draw_value_tick(chart, value, multiple_for(&scales[chart->unit], value));
    }
}

static void draw_time_axis(const struct chart *chart)
{
    static const struct {
        double from, seconds;
        const char *name;
    } units[] = {{5 * 3600, 3600, "h"}, {600, 60, "min"}, {1, 1, "s"}, {0, 1e-3, "ms"}};
    size_t unit = 0;

    while (chart->seconds < units[unit].from)
        unit++;
    double span = chart->seconds / units[unit].seconds, step = round_step(span, TIME_TICKS);
    for (int i = 0; i * step <= span; i++) {
        double x = chart_x(chart, i * step * units[unit].seconds);
        fprintf(chart->output,
                "<path d='M%.1f %dv%d' stroke='#e2e2e2'/>"
                "<text x='%.1f' y='%d' text-anchor='middle'>%g %s</text>\n",
                x, chart->top, CHART_HEIGHT, x, chart->top + CHART_HEIGHT + 16, i * step,
                units[unit].name);
    }
}

void chart_draw_axes(struct chart *chart)
{
    fprintf(chart->output, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", CHART_LEFT,
            chart->top - 12, chart->title);
    if (chart->logarithmic)
        draw_logarithmic_axis(chart);
    else
        draw_linear_axis(chart);
    draw_time_axis(chart);
    fprintf(chart->output,
            "<rect x='%d' y='%d' width='%d' height='%d' fill='none' stroke='#888'/>\n", CHART_LEFT,
            chart->top, CHART_WIDTH, CHART_HEIGHT);
}

void chart_draw_line(const struct chart *chart, const struct chart_point points[], size_t count,
                     const struct chart_pen *pen, const char *name)
{
    bool joined = false;

    fputs("<path fill='none' stroke-linejoin='round' d='", chart->output);
    for (size_t i = 0; i < count; i++) {
        if (isnan(points[i].value)) {
            joined = false;
            continue;
        }
        double x = chart_x(chart, points[i].seconds), y = chart_y(chart, points[i].value);
        /* A point without neighbours would not show, so it becomes a short dash. */
        if (!joined && (i + 1 == count || isnan(points[i + 1].value)))
            fprintf(chart->output, "M%.1f %.1fL%.1f %.1f", x - 2, y, x + 2, y);
        else
            fprintf(chart->output, "%c%.1f %.1f", joined ? 'L' : 'M', x, y);
        joined = true;
    }
    fputc('\'', chart->output);
    chart_put_pen(chart->output, pen);
    fprintf(chart->output, "><title>%s</title></path>\n", name);
}
