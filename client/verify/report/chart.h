/* Draws line charts in SVG, one above the other, with time along the bottom. It knows nothing of
 * what is measured. Any thread; arguments are borrowed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum {
    CHART_PAGE_WIDTH = 960,
    CHART_LEFT = 90,
    CHART_WIDTH = 840,
    CHART_HEIGHT = 180,
};

enum chart_unit {
    CHART_BYTES, /* a second */
    CHART_COUNT, /* a second */
    CHART_NANOSECONDS,
};

struct chart {
    FILE *output;
    const char *title;
    enum chart_unit unit;
    int top;            /* of the frame, on the page */
    double seconds;     /* the length of the time axis */
    bool logarithmic;   /* whether the axis of the values is */
    double least, most; /* of the values; chart_draw_axes rounds them outwards */
};

/* A value that is NAN breaks the line. */
struct chart_point {
    double seconds, value;
};

struct chart_pen {
    const char *colour;
    double width;
    const char *dashes; /* a stroke-dasharray */
};

void chart_draw_axes(struct chart *chart);
/* `name` shows when the pointer is over the line. */
void chart_draw_line(const struct chart *chart, const struct chart_point points[], size_t count,
                     const struct chart_pen *pen, const char *name);
/* Where on the page a time is. */
double chart_x(const struct chart *chart, double seconds);

/* Writes any bytes as XML's character data. Long text is cut. */
void chart_put_text(FILE *output, const char *text);
/* Writes the attributes of a stroke. */
void chart_put_pen(FILE *output, const struct chart_pen *pen);
