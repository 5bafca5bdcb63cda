#include "client/rpc/window.h"

#define FAR (5 * MILLISECOND)   /* a round trip that leaves the local network */
#define QUICK (4 * MILLISECOND) /* a latency that leaves no room for a disk */
/* Both are times spent in queues, beyond the least round-trip time. They leave room for a disk. */
#define PROMPT (100 * MILLISECOND)
#define LATE (200 * MILLISECOND) /* on top of the queue that GAIN makes */

enum {
    GAIN = 2,
    PROBING_GAIN = 4, /* while there is no queue, the link may have much more to give */
    PIECES_PER_WINDOW = 4,
};

void windows_init(struct windows *windows)
{
    *windows = (struct windows){.least_round_trip = UINT64_MAX};
}

size_t windows_size(const struct windows *windows, enum window_direction direction)
{
    if (windows->size[direction] > 0)
        return windows->size[direction];
    return windows->least_round_trip < FAR ? WINDOW_NEARBY : WINDOW_CAUTIOUS;
}

struct window_mark windows_mark(const struct windows *windows, uint64_t now)
{
    return (struct window_mark){
        now, {windows->delivered[WINDOW_READS], windows->delivered[WINDOW_WRITES]}};
}

void windows_note_reply(struct windows *windows, const struct window_mark *sent, uint64_t now)
{
    windows->least_round_trip = MIN(windows->least_round_trip, now - sent->time);
}

/* What the link moves in `time`, if it has moved `delivered` in `latency`. */
static size_t moved_in(uint64_t time, uint64_t delivered, uint64_t latency)
{
    double bytes = (double)delivered * (double)time / (double)MAX(latency, 1);

    return (size_t)MIN(MAX(bytes, (double)WINDOW_SMALLEST), (double)WINDOW_LARGEST);
}

/* A low rate alone shrinks no window, since it may be the program's and not the link's. */
void windows_note_data(struct windows *windows, enum window_direction direction, size_t bytes,
                       const struct window_mark *sent, uint64_t now)
{
    size_t *size = &windows->size[direction];
    uint64_t round_trip = windows->least_round_trip;
    uint64_t latency = now - sent->time;
    uint64_t queued = latency - round_trip;
    uint64_t bearable = GAIN * round_trip + LATE;

    *size = windows_size(windows, direction);
    windows->delivered[direction] += MAX(bytes, WINDOW_LEAST_CHARGE);
    uint64_t delivered = windows->delivered[direction] - sent->delivered[direction];
    if (latency > bearable) {
        *size = MIN(*size, moved_in(bearable, delivered, latency));
        return;
    }
    uint64_t gain = queued < round_trip / 2 ? PROBING_GAIN : GAIN;
    size_t needed = moved_in(gain * round_trip, delivered, latency);
    if (latency < QUICK && delivered >= MIB) {
        *size = MAX(needed, WINDOW_QUICK);
        return;
    }
    *size = MAX(*size, needed);
    /* A near server's latency is nearly all its own work, which the round-trip time leaves out. */
    if (queued < PROMPT)
        *size = MAX(*size, (size_t)MIN(GAIN * delivered, WINDOW_NEARBY));
}

size_t window_piece_size(size_t window)
{
    size_t piece = MIB;

    while (piece > 128 * KIB && piece * PIECES_PER_WINDOW > window)
        piece /= 2;
    return piece;
}
