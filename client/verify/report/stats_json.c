#include "client/verify/report/stats_json.h"

#include "client/verify/report/fields.h"
#include "common/base.h"
#include "common/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* fio's names for the samples of a rate. */
struct sample_keys {
    const char *least, *most, *mean, *deviation, *count;
};

static const struct sample_keys bandwidth_keys = {"bw_min", "bw_max", "bw_mean", "bw_dev",
                                                  "bw_samples"};
static const struct sample_keys iops_keys = {"iops_min", "iops_max", "iops_mean", "iops_stddev",
                                             "iops_samples"};

static double mean_of(double sum, uint64_t count)
{
    return count ? sum / (double)count : 0;
}

static double deviation_of(double sum, double sum_of_squares, uint64_t count)
{
    double mean = mean_of(sum, count);

    return sqrt(fmax(mean_of(sum_of_squares, count) - mean * mean, 0));
}

static void add_percentiles(json_t *object, const struct stats *stats,
                            const struct percentiles *percentiles)
{
    for (size_t i = 0; percentiles && i < percentiles->count && stats->count; i++) {
        char key[32];
        snprintf(key, sizeof key, "%f", percentiles->shares[i]);
        field_set_integer(object, key, stats_percentile(stats, percentiles->shares[i]));
    }
}

static json_t *bins_to_json(const struct stats *stats)
{
    json_t *bins = json_object();

    for (size_t bin = 0; bin < STATS_BINS; bin++) {
        char key[32];
        if (!stats->bins[bin])
            continue;
        snprintf(key, sizeof key, "%" PRIu64, stats_middle_of(bin));
        field_set_integer(bins, key, stats->bins[bin]);
    }
    /* fio_jsonplus_clat2csv fails on an object without members. */
    if (stats->count == 0)
        field_set_integer(bins, "0", 0);
    return bins;
}

static json_t *latency_to_json(const struct stats *stats, const struct percentiles *extra)
{
    static const struct percentiles usual = {
        17, {1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99, 99.5, 99.9, 99.95, 99.99}};
    json_t *percentiles = json_object();

    add_percentiles(percentiles, stats, &usual);
    add_percentiles(percentiles, stats, extra);
    return json_pack("{sI sI sf sf sI so so}", "min", (json_int_t)stats->fastest, "max",
                     (json_int_t)stats->slowest, "mean", mean_of(stats->sum, stats->count),
                     "stddev", deviation_of(stats->sum, stats->sum_of_squares, stats->count), "N",
                     (json_int_t)stats->count, "percentile", percentiles, "bins",
                     bins_to_json(stats));
}

static void add_samples(json_t *object, const struct sample_keys *keys,
                        const struct rate_samples *samples)
{
    field_set_integer(object, keys->least, (uint64_t)samples->least);
    field_set_integer(object, keys->most, (uint64_t)samples->most);
    field_set_real(object, keys->mean, mean_of(samples->sum, samples->count));
    field_set_real(object, keys->deviation,
                   deviation_of(samples->sum, samples->sum_of_squares, samples->count));
    field_set_integer(object, keys->count, samples->count);
}

json_t *stats_to_json(const struct stats *stats, const struct timeline_series *series,
                      const struct percentiles *extra)
{
    static const struct timeline_series unsampled;
    double per_second = stats->elapsed ? (double)SECOND / (double)stats->elapsed : 0;
    json_int_t rate = (json_int_t)fmin((double)stats->bytes * per_second, 0x1p62);
    json_t *json = json_pack(
        "{sI sI sI sI sf sI sI sI sI so}", "io_bytes", (json_int_t)stats->bytes, "io_kbytes",
        (json_int_t)(stats->bytes / KIB), "bw_bytes", rate, "bw", rate / 1024, "iops",
        (double)stats->count * per_second, "runtime", (json_int_t)(stats->elapsed / MILLISECOND),
        "runtime_ns", (json_int_t)stats->elapsed, "total_ios", (json_int_t)stats->count,
        "short_ios", (json_int_t)stats->short_count, "clat_ns", latency_to_json(stats, extra));

    if (!series)
        series = &unsampled;
    add_samples(json, &bandwidth_keys, &series->kibibytes);
    add_samples(json, &iops_keys, &series->operations);
    return json;
}

json_t *sync_stats_to_json(const struct stats *stats, const struct percentiles *extra)
{
    return json_pack("{sI so}", "total_ios", (json_int_t)stats->count, "lat_ns",
                     latency_to_json(stats, extra));
}

static bool read_latency(struct stats *stats, json_t *json)
{
    json_int_t fastest, slowest;
    double mean, deviation;
    json_t *bins, *number;
    const char *key;
    uint64_t count = 0, latency;

    if (json_unpack(json, "{sI sI sF sF so}", "min", &fastest, "max", &slowest, "mean", &mean,
                    "stddev", &deviation, "bins", &bins) != 0 ||
        (fastest | slowest) < 0 || !json_is_object(bins))
        return false;
    json_object_foreach (bins, key, number) {
        if (value_parse_number(key, INT64_MAX, &latency) != 0 || !json_is_integer(number) ||
            json_integer_value(number) < 0)
            return false;
        stats->bins[stats_bin_of(latency)] += (uint64_t)json_integer_value(number);
        count += (uint64_t)json_integer_value(number);
    }
    if (count && (!stats->count || (uint64_t)fastest < stats->fastest))
        stats->fastest = (uint64_t)fastest;
    stats->slowest = MAX(stats->slowest, (uint64_t)slowest);
    stats->count += count;
    stats->sum += mean * (double)count;
    stats->sum_of_squares += (deviation * deviation + mean * mean) * (double)count;
    return true;
}

static bool read_stats(struct stats *stats, json_t *json)
{
    json_int_t bytes, elapsed, short_count = 0;

    if (json_unpack(json, "{sI sI s?I}", "io_bytes", &bytes, "runtime_ns", &elapsed, "short_ios",
                    &short_count) != 0 ||
        (bytes | elapsed | short_count) < 0)
        return false;
    stats->bytes += (uint64_t)bytes;
    stats->short_count += (uint64_t)short_count;
    stats->elapsed = MAX(stats->elapsed, (uint64_t)elapsed);
    return read_latency(stats, json_object_get(json, "clat_ns"));
}

/* The jobs' windows do not line up, so this takes their rates to vary independently. */
static bool sum_samples(json_t *sum, const json_t *part, const struct sample_keys *keys)
{
    field_set_real(sum, keys->mean, field_number(sum, keys->mean) + field_number(part, keys->mean));
    field_set_real(sum, keys->deviation,
                   hypot(field_number(sum, keys->deviation), field_number(part, keys->deviation)));
    return fields_add(sum, part, (const char *const[]){keys->least, keys->most, keys->count, NULL});
}

/* Phases say when they began, since ranks do not wait for each other. Together two took from the
 * first start to the last end, but no longer than one after the other. */
static uint64_t joint_time(const json_t *one, const json_t *other)
{
    double lead = (field_number(other, "start_us") - field_number(one, "start_us")) * MICROSECOND;
    double first = field_number(lead >= 0 ? one : other, "runtime_ns");
    double second = field_number(lead >= 0 ? other : one, "runtime_ns");

    return (uint64_t)fmin(fmax(first, fmin(fabs(lead), first) + second), 0x1p62);
}

json_t *stats_json_sum(json_t *one, json_t *other, const struct percentiles *extra)
{
    struct stats *stats = calloc(1, sizeof *stats);
    bool valid = stats && read_stats(stats, one) && read_stats(stats, other);
    json_int_t start = MIN(field_integer(one, "start_us"), field_integer(other, "start_us"));

    if (valid && start > 0)
        stats->elapsed = joint_time(one, other);
    json_t *sum = valid ? stats_to_json(stats, NULL, extra) : NULL;
    free(stats);
    if (start > 0)
        field_set_integer(sum, "start_us", (uint64_t)start);
    if (sum && sum_samples(sum, one, &bandwidth_keys) && sum_samples(sum, other, &bandwidth_keys) &&
        sum_samples(sum, one, &iops_keys) && sum_samples(sum, other, &iops_keys))
        return sum;
    json_decref(sum);
    return NULL;
}

json_t *sync_stats_json_sum(json_t *one, json_t *other, const struct percentiles *extra)
{
    struct stats *stats = calloc(1, sizeof *stats);
    bool valid = stats && read_latency(stats, json_object_get(one, "lat_ns")) &&
                 read_latency(stats, json_object_get(other, "lat_ns"));
    json_t *sum = valid ? sync_stats_to_json(stats, extra) : NULL;

    free(stats);
    return sum;
}
