/* A token bucket that serves in the order of booking. It is kept as two running sums, of the tokens
 * booked and of those earned, so a refund or a new rate reaches the bookings that already wait.
 *
 * A booking is due once all earlier ones are paid for. So one that is larger than the bucket is due
 * at some time too, and those after it wait the longer.
 *
 * No clock and no lock. Starts zeroed, which is full. */
#pragma once

#include "common/base.h"

#include <stdbool.h>

struct bucket {
    double booked, earned;
    double per_second; /* as at the last fill */
    uint64_t filled_at;
};

/* Adds what has been earned until `now`. At most `capacity` tokens are saved up. */
static inline void bucket_fill(struct bucket *bucket, double per_second, double capacity,
                               uint64_t now)
{
    double seconds = (double)(now - bucket->filled_at) / SECOND;
    double full = bucket->booked + capacity;

    bucket->earned = bucket->filled_at ? MIN(bucket->earned + seconds * per_second, full) : full;
    bucket->per_second = per_second;
    bucket->filled_at = now;
}

/* Returns the ticket for bucket_wait. */
static inline double bucket_book(struct bucket *bucket, double tokens)
{
    double ticket = bucket->booked;

    bucket->booked += tokens;
    return ticket;
}

/* Seconds from the last fill until the ticket is due, or 0. */
static inline double bucket_wait(const struct bucket *bucket, double ticket)
{
    return ticket > bucket->earned ? (ticket - bucket->earned) / bucket->per_second : 0;
}

/* Only for a booking that has been due. */
static inline void bucket_refund(struct bucket *bucket, double tokens)
{
    bucket->earned += tokens;
}

static inline bool bucket_is_in_debt(const struct bucket *bucket, uint64_t now)
{
    return bucket_wait(bucket, bucket->booked) * SECOND > (double)(now - bucket->filled_at);
}
