#include "client/verify/report/fio_fields.h"

#include "client/verify/base/date.h"
#include "client/verify/report/fields.h"
#include "client/verify/report/stats_json.h"
#include "common/base.h"

#include <stdlib.h>

/* The release whose fields these are, in the form of a version from git. Consumers choose by it
 * between "clat" and "clat_ns". */
#define FIO_VERSION "fio-3.33-ninepin-" PACKAGE_VERSION

static const char *const directions[] = {"read", "write", "trim"};

/* The number of a job's I/Os whose latency is from `least` up to but not including `limit`. */
static double count_between(const json_t *job, double least, double limit)
{
    double count = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(directions); i++) {
        const json_t *latency = json_object_get(json_object_get(job, directions[i]), "clat_ns");
        json_t *bins = json_object_get(latency, "bins"), *number;
        const char *key;
        json_object_foreach (bins, key, number) {
            double middle = (double)strtoull(key, NULL, 10);
            count += middle >= least && middle < limit ? json_number_value(number) : 0;
        }
    }
    return count;
}

static void add_latency_shares(json_t *job)
{
    static const char *const tables[] = {"latency_ns", "latency_us", "latency_ms"};
    static const int limits[] = {2, 4, 10, 20, 50, 100, 250, 500, 750, 1000};
    double percent = 100 / MAX(count_between(job, 0, 0x1p64), 1);
    double least = 0, unit = 1;
    json_t *table = NULL;

    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++) {
        table = json_object();
        for (size_t j = 0; j < ARRAY_LENGTH(limits); j++) {
            char key[16];
            snprintf(key, sizeof key, "%d", limits[j]);
            field_set_real(table, key, percent * count_between(job, least, limits[j] * unit));
            least = limits[j] * unit;
        }
        json_object_set_new(job, tables[i], table);
        unit *= 1000;
    }
    table = json_object_get(job, "latency_ms");
    field_set_real(table, "2000", percent * count_between(job, least, 2.0 * SECOND));
    field_set_real(table, ">=2000", percent * count_between(job, 2.0 * SECOND, 0x1p64));
}

/* Jobs of one group follow each other. */
static void add_bandwidth_shares(const json_t *jobs, const char *direction)
{
    for (size_t first = 0, end; first < json_array_size(jobs); first = end) {
        json_int_t group = field_integer(json_array_get(jobs, first), "groupid");
        double total = 0;
        for (end = first; end < json_array_size(jobs); end++) {
            const json_t *job = json_array_get(jobs, end);
            if (field_integer(job, "groupid") != group)
                break;
            total += field_number(json_object_get(job, direction), "bw_bytes");
        }
        for (size_t i = first; i < end; i++) {
            json_t *stats = json_object_get(json_array_get(jobs, i), direction);
            field_set_real(stats, "bw_agg",
                           total > 0 ? 100 * field_number(stats, "bw_bytes") / total : 0);
        }
    }
}

/* Latency runs from submission here. So the total is that of completion, and submission has no
 * samples, as with fio's synchronous engines. No I/O is ever dropped. */
static void complete_direction(json_t *stats)
{
    json_t *total = json_copy(json_object_get(stats, "clat_ns"));

    json_object_del(total, "bins");
    json_object_set_new(stats, "lat_ns", total);
    json_object_set_new(
        stats, "slat_ns",
        json_pack("{si si sf sf si}", "min", 0, "max", 0, "mean", 0.0, "stddev", 0.0, "N", 0));
    field_set_integer(stats, "drop_ios", 0);
}

static void complete_job(json_t *job)
{
    static const struct stats none;

    json_object_set_new(job, "trim", stats_to_json(&none, NULL, NULL));
    if (!json_object_get(job, "sync"))
        json_object_set_new(job, "sync", sync_stats_to_json(&none, NULL));
    for (size_t i = 0; i < ARRAY_LENGTH(directions); i++)
        complete_direction(json_object_get(job, directions[i]));
    if (json_object_get(job, "mixed"))
        complete_direction(json_object_get(job, "mixed"));
    add_latency_shares(job);
}

static void add_date(json_t *report)
{
    uint64_t milliseconds = date_in_milliseconds();
    time_t seconds = (time_t)(milliseconds / 1000);
    struct tm parts;
    char text[64] = "";

    if (localtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%a %b %e %H:%M:%S %Y", &parts);
    field_set_integer(report, "timestamp", (uint64_t)seconds);
    field_set_integer(report, "timestamp_ms", milliseconds);
    json_object_set_new(report, "time", json_string(text));
}

void fio_fields_add(json_t *report)
{
    json_t *jobs = json_object_get(report, "jobs"), *job;
    size_t index;

    json_object_set_new(report, "fio version", json_string(FIO_VERSION));
    add_date(report);
    /* Each job lists all of its own. */
    json_object_set_new(report, "global options", json_object());
    json_array_foreach (jobs, index, job) {
        if (!json_object_get(job, "phases"))
            complete_job(job);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(directions); i++)
        add_bandwidth_shares(jobs, directions[i]);
}
