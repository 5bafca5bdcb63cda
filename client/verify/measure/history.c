#include "client/verify/measure/history.h"

#include "common/base.h"

#include <string.h>

enum {
    FIRST_WIDTH_BITS = 17, /* 131 microseconds */
};

uint64_t history_slot_width(const struct history *history)
{
    return UINT64_C(1) << (FIRST_WIDTH_BITS + history->doublings);
}

static size_t slot_of(const struct history *history, uint64_t time)
{
    return (size_t)(time >> (FIRST_WIDTH_BITS + history->doublings));
}

static void merge_slot(struct history_slot *into, const struct history_slot *from)
{
    if (from->count == 0)
        return;
    into->fastest = into->count ? MIN(into->fastest, from->fastest) : from->fastest;
    into->slowest = MAX(into->slowest, from->slowest);
    into->bytes += from->bytes;
    into->count += from->count;
    for (size_t bin = 0; bin < HISTORY_BINS; bin++)
        into->bins[bin] += from->bins[bin];
}

static void double_width(struct history *history)
{
    for (size_t i = 1; i < HISTORY_SLOTS; i++) {
        if (history->slots[i].count == 0)
            continue;
        merge_slot(&history->slots[i / 2], &history->slots[i]);
        memset(&history->slots[i], 0, sizeof history->slots[i]);
    }
    history->doublings++;
}

void history_extend(struct history *history, uint64_t time)
{
    while (slot_of(history, time) >= HISTORY_SLOTS)
        double_width(history);
}

void history_add(struct history *history, uint64_t time, uint64_t bytes, uint64_t latency)
{
    if (history->count++ == 0)
        history->first = time - MIN(time, latency);
    history->last = MAX(history->last, time);
    history_extend(history, time);

    struct history_slot *slot = &history->slots[slot_of(history, time)];
    slot->fastest = slot->count ? MIN(slot->fastest, latency) : latency;
    slot->slowest = MAX(slot->slowest, latency);
    slot->bytes += bytes;
    slot->count++;
    slot->bins[MIN(stats_bin_of(latency) >> HISTORY_BIN_SHIFT, HISTORY_BINS - 1)]++;
}

void history_merge(struct history *into, const struct history *from)
{
    if (from->count == 0)
        return;
    into->first = into->count ? MIN(into->first, from->first) : from->first;
    into->last = MAX(into->last, from->last);
    into->count += from->count;
    while (into->doublings < from->doublings)
        double_width(into);
    for (size_t i = 0; i < HISTORY_SLOTS; i++)
        merge_slot(&into->slots[i >> (into->doublings - from->doublings)], &from->slots[i]);
}

uint64_t history_percentile(const struct history_slot *slot, double share)
{
    uint64_t seen = slot->bins[0];
    size_t bin = 0;

    while ((double)seen * 100 < share * (double)slot->count && bin + 1 < HISTORY_BINS)
        seen += slot->bins[++bin];
    uint64_t middle = stats_middle_of((bin << HISTORY_BIN_SHIFT) + (1 << HISTORY_BIN_SHIFT) / 2);
    return MIN(MAX(middle, slot->fastest), slot->slowest);
}
