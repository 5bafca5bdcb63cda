#include "client/cli/top/status.h"

#include "common/base.h"

#include <stdio.h>

static uint64_t number_of(const json_t *value)
{
    return (uint64_t)MAX(json_integer_value(value), 0);
}

uint64_t status_number(const json_t *object, const char *key)
{
    return number_of(json_object_get(object, key));
}

const char *status_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static uint64_t growth(const json_t *now, const json_t *before)
{
    return number_of(now) - MIN(number_of(now), number_of(before));
}

static uint64_t field_growth(const json_t *now, const json_t *before, const char *key)
{
    return growth(json_object_get(now, key), json_object_get(before, key));
}

struct status_counters status_counters(const json_t *now, const json_t *before)
{
    const json_t *latency = json_object_get(now, "latency");
    const json_t *latency_before = json_object_get(before, "latency");
    struct status_counters counters = {
        .requests = field_growth(now, before, "requests"),
        .errors = field_growth(now, before, "errors"),
        .bytes_read = field_growth(now, before, "bytes_read"),
        .bytes_written = field_growth(now, before, "bytes_written"),
        .latency_ns = field_growth(now, before, "latency_ns"),
        .buckets = MIN(json_array_size(latency), STATUS_MAX_BUCKETS),
    };

    for (size_t i = 0; i < counters.buckets; i++)
        counters.latency[i] = growth(json_array_get(latency, i), json_array_get(latency_before, i));
    return counters;
}

uint64_t status_bucket_limit(size_t bucket)
{
    return MICROSECOND << bucket;
}

uint64_t status_percentile(const struct status_counters *counters, unsigned percent)
{
    double total = 0;
    double seen = 0;

    for (size_t i = 0; i < counters->buckets; i++)
        total += (double)counters->latency[i];
    for (size_t i = 0; i < counters->buckets && total > 0; i++) {
        seen += (double)counters->latency[i];
        if (seen * 100 >= total * percent)
            return status_bucket_limit(i);
    }
    return 0;
}

static void add_percentiles(json_t *object)
{
    struct status_counters counters = status_counters(object, NULL);

    json_object_set_new(object, "latency_percentiles_ns",
                        json_pack("{sIsIsI}", "50", (json_int_t)status_percentile(&counters, 50),
                                  "90", (json_int_t)status_percentile(&counters, 90), "99",
                                  (json_int_t)status_percentile(&counters, 99)));
}

void status_print_json(json_t *status)
{
    const json_t *clients = json_object_get(status, "clients");

    add_percentiles(json_object_get(status, "totals"));
    for (size_t i = 0; i < json_array_size(clients); i++)
        add_percentiles(json_object_get(json_array_get(clients, i), "counters"));
    json_dumpf(status, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}
