#include "client/verify/report/job_sum.h"

#include "client/verify/report/fields.h"
#include "client/verify/report/stats_json.h"
#include "common/base.h"

typedef json_t *sum_fn(json_t *one, json_t *other, const struct percentiles *extra);

/* A member that only one of the two has is taken as it is: reports of earlier releases have fewer,
 * and a job that was cut short has fewer phases. */
static bool add_member(json_t *into, json_t *from, const char *key, sum_fn *sum,
                       const struct percentiles *extra)
{
    json_t *ours = json_object_get(into, key), *theirs = json_object_get(from, key);

    if (!theirs)
        return true;
    return json_object_set_new(into, key, ours ? sum(ours, theirs, extra) : json_incref(theirs)) ==
           0;
}

static bool add_phases(json_t *into, json_t *job, const char *table,
                       const struct percentiles *extra)
{
    json_t *phases = json_object_get(job, table), *phase;
    const char *name;

    json_object_foreach (phases, name, phase) {
        if (!add_member(json_object_get(into, table), phases, name, stats_json_sum, extra))
            return false;
    }
    return true;
}

static bool add_verify(json_t *into, json_t *from, const struct percentiles *extra)
{
    static const char *const sums[] = {
        "checked_bytes",   "unchecked_bytes", "unlisted_bytes", "checked_files",
        "unchecked_files", "unlisted_errors", "failed_checks",  NULL};
    static const char *const flags[] = {"enabled", "bad_memory"};
    json_t *errors = json_object_get(from, "errors");

    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++) {
        if (json_is_true(json_object_get(from, flags[i])))
            json_object_set_new(into, flags[i], json_true());
    }
    if (errors && json_array_extend(json_object_get(into, "errors"), errors) != 0)
        return false;
    return fields_add(into, from, sums) &&
           add_member(into, from, "read_back", stats_json_sum, extra);
}

static void average(json_t *into, double into_weight, const json_t *from, double from_weight,
                    const char *key)
{
    double sum = field_number(into, key) * into_weight + field_number(from, key) * from_weight;

    if (json_object_get(from, key) && into_weight + from_weight > 0)
        field_set_real(into, key, sum / (into_weight + from_weight));
}

static double io_count(const json_t *job)
{
    return field_number(json_object_get(job, "read"), "total_ios") +
           field_number(json_object_get(job, "write"), "total_ios");
}

/* The percentages, each weighted by what it is a share of. Comes before those are added up. */
static void average_shares(json_t *into, json_t *job)
{
    double our_time = field_number(into, "job_runtime");
    double their_time = field_number(job, "job_runtime");
    json_t *levels = json_object_get(job, "iodepth_level"), *share;
    const char *level;

    average(into, our_time, job, their_time, "usr_cpu");
    average(into, our_time, job, their_time, "sys_cpu");
    json_object_foreach (levels, level, share)
        average(json_object_get(into, "iodepth_level"), io_count(into), levels, io_count(job),
                level);
}

bool job_sum_add(json_t *into, json_t *job)
{
    static const char *const sums[] = {"total_err", "laid_out_bytes", "syncs", "job_runtime",
                                       "ctx",       "majf",           "minf",  NULL};
    const json_t *options = json_object_get(into, "job options");
    struct percentiles extra;

    percentiles_parse(&extra, json_string_value(json_object_get(options, "percentile_list")));
    if (field_integer(into, "total_err") == 0 && field_integer(job, "error") != 0)
        json_object_set(into, "error", json_object_get(job, "error"));
    if (field_integer(job, "elapsed") > field_integer(into, "elapsed"))
        json_object_set(into, "elapsed", json_object_get(job, "elapsed"));
    average_shares(into, job);
    return fields_add(into, job, sums) && add_member(into, job, "read", stats_json_sum, &extra) &&
           add_member(into, job, "write", stats_json_sum, &extra) &&
           add_member(into, job, "mixed", stats_json_sum, &extra) &&
           add_member(into, job, "sync", sync_stats_json_sum, &extra) &&
           add_phases(into, job, "phases", &extra) && add_phases(into, job, "delays", &extra) &&
           add_verify(json_object_get(into, "verify"), json_object_get(job, "verify"), &extra);
}

bool job_sum_append(json_t *jobs, json_t *job, bool group_reporting)
{
    size_t count = json_array_size(jobs);
    json_t *last = count ? json_array_get(jobs, count - 1) : NULL;

    if (!job || !group_reporting || !last ||
        field_integer(last, "groupid") != field_integer(job, "groupid"))
        return json_array_append_new(jobs, job) == 0;
    bool added = job_sum_add(last, job);
    json_decref(job);
    return added;
}
