/* Cuts a job's time into windows of one length, and sums up each series of operations in each. A
 * window is closed by the first operation that ends after it, so a stall shows when it is over.
 *
 * A window belongs to its job's thread. Times are those of clock_now(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WINDOW_MAX_SERIES = 16
};

struct window_sums {
    uint64_t bytes, count;
    uint64_t latency_sum, slowest;
};

/* Gets each series that had an operation in a window. For a window that had none at all, it gets
 * zeros for each series that was going on before. */
typedef void window_closed_fn(void *context, size_t series, const struct window_sums *sums,
                              uint64_t end, uint64_t length);

struct window {
    uint64_t length, end;
    window_closed_fn *closed;
    void *context;

    /* Private. */
    struct window_sums sums[WINDOW_MAX_SERIES];
    bool going_on[WINDOW_MAX_SERIES];
};

/* Closes every window that has ended by `now`. */
void window_advance(struct window *window, uint64_t now);
/* The same, and then closes the current one early if it holds anything. */
void window_finish(struct window *window, uint64_t now);

static inline void window_add(struct window *window, size_t series, uint64_t now, uint64_t bytes,
                              uint64_t latency)
{
    struct window_sums *sums = &window->sums[series];

    if (now >= window->end)
        window_advance(window, now);
    sums->bytes += bytes;
    sums->count++;
    sums->latency_sum += latency;
    if (latency > sums->slowest)
        sums->slowest = latency;
}
