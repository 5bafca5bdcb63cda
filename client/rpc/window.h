/* How many bytes of reads, and of writes, to keep in flight on one connection.
 *
 * Too few leave a long link idle. Too many stand in a queue on a narrow one, and every small
 * request waits behind them. So each reply to a read or a write is taken as a sample: its latency,
 * and the bytes that were delivered meanwhile, give the link's rate. A window grows to twice the
 * bandwidth-delay product, which is that rate times the least round-trip time. It shrinks when a
 * reply shows a long queue, or that less would do.
 *
 * The windows are advice: nothing here holds a call back. They are part of an rpc and belong to its
 * thread. They do no I/O and read no clock; times are in nanoseconds. */
#pragma once

#include "common/base.h"

#define WINDOW_SMALLEST (256 * KIB)
#define WINDOW_CAUTIOUS MIB     /* for a far server, until the link's rate is known */
#define WINDOW_QUICK (2 * MIB)  /* for a stream that is so fast that the CPU's cache matters */
#define WINDOW_NEARBY (6 * MIB) /* keeps a near server busy, though its disk is slow */
#define WINDOW_LARGEST (64 * MIB)
/* What a smaller call counts as, so that a window bounds the number of calls too. */
#define WINDOW_LEAST_CHARGE (32 * KIB)

enum window_direction {
    WINDOW_READS,
    WINDOW_WRITES,
};

/* The moment at which a call was sent. */
struct window_mark {
    uint64_t time;
    uint64_t delivered[2];
};

/* The arrays are by enum window_direction. */
struct windows {
    uint64_t least_round_trip; /* UINT64_MAX before the first reply */
    size_t size[2];            /* 0 before the first sample */
    uint64_t delivered[2];     /* bytes, as charged */
};

void windows_init(struct windows *windows);
size_t windows_size(const struct windows *windows, enum window_direction direction);
struct window_mark windows_mark(const struct windows *windows, uint64_t now);
/* Call it for every reply. */
void windows_note_reply(struct windows *windows, const struct window_mark *sent, uint64_t now);
/* Call it next, if the call has read or written `bytes`. */
void windows_note_data(struct windows *windows, enum window_direction direction, size_t bytes,
                       const struct window_mark *sent, uint64_t now);

/* How much one call should move, so that several fit in the window and replies keep coming on a
 * slow link. A power of two from 128 KiB to 1 MiB. */
size_t window_piece_size(size_t window);
