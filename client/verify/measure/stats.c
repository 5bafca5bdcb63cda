#include "client/verify/measure/stats.h"

#include "common/base.h"

enum {
    STEPS = 1 << STATS_STEP_BITS
};

size_t stats_bin_of(uint64_t latency)
{
    if (latency < STEPS)
        return (size_t)latency;
    unsigned shift = 63 - STATS_STEP_BITS - (unsigned)__builtin_clzll(latency);
    return shift * STEPS + (size_t)(latency >> shift);
}

uint64_t stats_middle_of(size_t bin)
{
    size_t shift = bin < STEPS ? 0 : bin / STEPS - 1;

    return ((uint64_t)(bin - shift * STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

void stats_add(struct stats *stats, uint64_t bytes, uint64_t latency)
{
    stats->fastest = stats->count ? MIN(stats->fastest, latency) : latency;
    stats->slowest = MAX(stats->slowest, latency);
    stats->bytes += bytes;
    stats->count++;
    stats->sum += (double)latency;
    stats->sum_of_squares += (double)latency * (double)latency;
    stats->bins[stats_bin_of(latency)]++;
}

void stats_merge(struct stats *into, const struct stats *from)
{
    if (from->count == 0)
        return;
    into->fastest = into->count ? MIN(into->fastest, from->fastest) : from->fastest;
    into->slowest = MAX(into->slowest, from->slowest);
    into->bytes += from->bytes;
    into->count += from->count;
    into->short_count += from->short_count;
    into->sum += from->sum;
    into->sum_of_squares += from->sum_of_squares;
    for (size_t bin = 0; bin < STATS_BINS; bin++)
        into->bins[bin] += from->bins[bin];
}

uint64_t stats_percentile(const struct stats *stats, double share)
{
    uint64_t seen = stats->bins[0];
    size_t bin = 0;

    while ((double)seen * 100 < share * (double)stats->count && bin + 1 < STATS_BINS)
        seen += stats->bins[++bin];
    return MIN(MAX(stats_middle_of(bin), stats->fastest), stats->slowest);
}

void rate_samples_add(struct rate_samples *samples, double rate)
{
    samples->least = samples->count ? MIN(samples->least, rate) : rate;
    samples->most = MAX(samples->most, rate);
    samples->count++;
    samples->sum += rate;
    samples->sum_of_squares += rate * rate;
}
