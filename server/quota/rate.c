#include "server/quota/rate.h"

#include <stdlib.h>

static struct meter *find_meter(const struct holder *holder, const void *export)
{
    struct meter *meter;

    SLIST_FOREACH(meter, &holder->meters, link)
    {
        if (meter->export == export)
            break;
    }
    return meter;
}

static struct bucket *find_or_add_bucket(struct holder *holder, const void *export,
                                         enum rate_kind kind)
{
    struct meter *meter = find_meter(holder, export);

    if (!meter) {
        meter = calloc(1, sizeof *meter);
        if (!meter)
            return NULL;
        meter->export = export;
        SLIST_INSERT_HEAD(&holder->meters, meter, link);
    }
    return &meter->buckets[kind];
}

static void fill(struct bucket *bucket, uint64_t per_second)
{
    bucket_fill(bucket, (double)per_second, (double)per_second / RATE_BURSTS_PER_SECOND,
                clock_now());
}

static double book(struct bucket *bucket, uint64_t per_second, uint64_t amount)
{
    if (!bucket)
        return 0;
    fill(bucket, per_second);
    return bucket_book(bucket, (double)amount);
}

struct booking rate_book(struct holder *peer, const void *export, const struct rates *rates,
                         enum rate_kind kind, uint64_t amount)
{
    struct quota *quota = peer->quota;
    struct booking booking = {.kind = kind};

    pthread_mutex_lock(&quota->mutex);
    if (rates->peer[kind])
        booking.own = find_or_add_bucket(peer, export, kind);
    if (rates->total[kind])
        booking.all = find_or_add_bucket(&quota->all, export, kind);
    booking.own_ticket = book(booking.own, rates->peer[kind], amount);
    booking.all_ticket = book(booking.all, rates->total[kind], amount);
    pthread_mutex_unlock(&quota->mutex);
    return booking;
}

static double seconds_to_wait(struct bucket *bucket, uint64_t per_second, double ticket)
{
    if (!bucket || per_second == 0)
        return 0;
    fill(bucket, per_second);
    return bucket_wait(bucket, ticket);
}

uint64_t rate_wait(struct holder *peer, const struct booking *booking, const struct rates *rates)
{
    pthread_mutex_lock(&peer->quota->mutex);
    double own = seconds_to_wait(booking->own, rates->peer[booking->kind], booking->own_ticket);
    double all = seconds_to_wait(booking->all, rates->total[booking->kind], booking->all_ticket);
    pthread_mutex_unlock(&peer->quota->mutex);
    return (uint64_t)(MIN(MAX(own, all), 1) * SECOND);
}

void rate_refund(struct holder *peer, const void *export, uint64_t bytes)
{
    const struct holder *holders[] = {peer, &peer->quota->all};

    pthread_mutex_lock(&peer->quota->mutex);
    for (size_t i = 0; i < ARRAY_LENGTH(holders); i++) {
        struct meter *meter = find_meter(holders[i], export);
        if (meter)
            bucket_refund(&meter->buckets[RATE_BYTES], (double)bytes);
    }
    pthread_mutex_unlock(&peer->quota->mutex);
}
