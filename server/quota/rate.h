/* The rates of an export: for each peer, and for all its peers together. Work is booked with both,
 * and may start when both bookings are due. `export` only tells one export from another.
 *
 * Any thread. Each call takes the quota's mutex, so none is made for an export without rates. */
#pragma once

#include "server/quota/quota.h"

enum {
    RATE_BURSTS_PER_SECOND = 10, /* a tenth of a second's worth can be saved up */
};

struct booking {
    enum rate_kind kind;
    /* NULL if there was no such rate, or no memory: a rate never makes a request fail. */
    struct bucket *own, *all;
    double own_ticket, all_ticket;
};

struct booking rate_book(struct holder *peer, const void *export, const struct rates *rates,
                         enum rate_kind kind, uint64_t amount);
/* Nanoseconds until the booking is due under `rates`, which may have changed, or 0. At most a
 * second. */
uint64_t rate_wait(struct holder *peer, const struct booking *booking, const struct rates *rates);
/* Gives back bytes that work which has run did not move. */
void rate_refund(struct holder *peer, const void *export, uint64_t bytes);
