#include "client/verify/measure/window.h"

static bool is_empty(const struct window *window)
{
    for (size_t series = 0; series < WINDOW_MAX_SERIES; series++) {
        if (window->sums[series].count > 0)
            return false;
    }
    return true;
}

static void close_window(struct window *window, uint64_t end, uint64_t length)
{
    bool stalled = is_empty(window);

    for (size_t series = 0; series < WINDOW_MAX_SERIES; series++) {
        if (!stalled)
            window->going_on[series] = window->sums[series].count > 0;
        if (window->going_on[series])
            window->closed(window->context, series, &window->sums[series], end, length);
        window->sums[series] = (struct window_sums){0};
    }
}

void window_advance(struct window *window, uint64_t now)
{
    for (; now >= window->end; window->end += window->length)
        close_window(window, window->end, window->length);
}

void window_finish(struct window *window, uint64_t now)
{
    window_advance(window, now);
    uint64_t start = window->end - window->length;
    if (now > start && !is_empty(window))
        close_window(window, now, now - start);
}
