#include "client/verify/measure/stats.h"

#include "common/base.h"
#include "common/value.h"

#include <inttypes.h>
#include <math.h>

enum {
    STEPS = 1 << STATS_STEP_BITS
};

/* `latency` is below 2^63. */
static size_t bin_of(uint64_t latency)
{
    if (latency < STEPS)
        return (size_t)latency;
    unsigned shift = 63 - STATS_STEP_BITS - (unsigned)__builtin_clzll(latency);
    return shift * STEPS + (size_t)(latency >> shift);
}

static uint64_t middle_of(size_t bin)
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
    stats->bins[bin_of(latency)]++;
}

static json_t *percentiles_to_json(const struct stats *stats)
{
    static const double shares[] = {1,  5,  10, 20, 30,   40,   50,    60,   70,
                                    80, 90, 95, 99, 99.5, 99.9, 99.95, 99.99};
    json_t *percentiles = json_object();
    uint64_t seen = stats->bins[0];
    size_t bin = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(shares) && stats->count; i++) {
        char key[32];
        while ((double)seen * 100 < shares[i] * (double)stats->count && bin + 1 < STATS_BINS)
            seen += stats->bins[++bin];
        uint64_t value = MIN(MAX(middle_of(bin), stats->fastest), stats->slowest);
        snprintf(key, sizeof key, "%f", shares[i]);
        json_object_set_new(percentiles, key, json_integer((json_int_t)value));
    }
    return percentiles;
}

static json_t *bins_to_json(const struct stats *stats)
{
    json_t *bins = json_object();

    for (size_t bin = 0; bin < STATS_BINS; bin++) {
        char key[32];
        if (!stats->bins[bin])
            continue;
        snprintf(key, sizeof key, "%" PRIu64, middle_of(bin));
        json_object_set_new(bins, key, json_integer((json_int_t)stats->bins[bin]));
    }
    return bins;
}

json_t *stats_to_json(const struct stats *stats)
{
    double count = (double)stats->count;
    double per_second = stats->elapsed ? (double)SECOND / (double)stats->elapsed : 0;
    json_int_t rate = (json_int_t)fmin((double)stats->bytes * per_second, 0x1p62);
    double mean = stats->count ? stats->sum / count : 0;
    double variance = stats->count ? stats->sum_of_squares / count - mean * mean : 0;
    json_t *latency =
        json_pack("{sI sI sf sf sI so so}", "min", (json_int_t)stats->fastest, "max",
                  (json_int_t)stats->slowest, "mean", mean, "stddev", sqrt(fmax(variance, 0)), "N",
                  (json_int_t)stats->count, "percentile", percentiles_to_json(stats), "bins",
                  bins_to_json(stats));

    return json_pack(
        "{sI sI sI sI sf sI sI sI so}", "io_bytes", (json_int_t)stats->bytes, "io_kbytes",
        (json_int_t)(stats->bytes / KIB), "bw_bytes", rate, "bw", rate / 1024, "iops",
        count * per_second, "runtime", (json_int_t)(stats->elapsed / MILLISECOND), "runtime_ns",
        (json_int_t)stats->elapsed, "total_ios", (json_int_t)stats->count, "clat_ns", latency);
}

bool stats_merge_json(struct stats *stats, json_t *json)
{
    json_int_t bytes, elapsed, fastest, slowest;
    double mean, deviation;
    json_t *bins, *number;
    const char *key;
    uint64_t count = 0, latency;

    if (json_unpack(json, "{sI sI s{sI sI sF sF so}}", "io_bytes", &bytes, "runtime_ns", &elapsed,
                    "clat_ns", "min", &fastest, "max", &slowest, "mean", &mean, "stddev",
                    &deviation, "bins", &bins) != 0 ||
        (bytes | elapsed | fastest | slowest) < 0 || !json_is_object(bins))
        return false;
    json_object_foreach (bins, key, number) {
        if (value_parse_number(key, INT64_MAX, &latency) != 0 || json_integer_value(number) <= 0)
            return false;
        stats->bins[bin_of(latency)] += (uint64_t)json_integer_value(number);
        count += (uint64_t)json_integer_value(number);
    }
    if (count && (!stats->count || (uint64_t)fastest < stats->fastest))
        stats->fastest = (uint64_t)fastest;
    stats->slowest = MAX(stats->slowest, (uint64_t)slowest);
    stats->bytes += (uint64_t)bytes;
    stats->count += count;
    stats->elapsed = MAX(stats->elapsed, (uint64_t)elapsed);
    stats->sum += mean * (double)count;
    stats->sum_of_squares += (deviation * deviation + mean * mean) * (double)count;
    return true;
}
