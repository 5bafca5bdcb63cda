#include "client/verify/report/merge.h"

#include "client/verify/report/report.h"
#include "common/base.h"

#include <ctype.h>
#include <stdlib.h>

static bool add_integers(json_t *into, const json_t *from, const char *const keys[])
{
    for (; *keys; keys++) {
        json_int_t sum;
        if (!json_is_integer(json_object_get(from, *keys)))
            return false;
        if (__builtin_add_overflow(report_integer(into, *keys), report_integer(from, *keys), &sum))
            return false;
        if (json_object_set_new(into, *keys, json_integer(sum)) != 0)
            return false;
    }
    return true;
}

static bool merge_stats(json_t *into, const json_t *from, const char *direction)
{
    struct stats *stats = calloc(1, sizeof *stats);

    if (!stats)
        return false;
    bool merged = stats_merge_json(stats, json_object_get(into, direction));
    if (merged)
        merged = stats_merge_json(stats, json_object_get(from, direction));
    if (merged)
        merged = json_object_set_new(into, direction, stats_to_json(stats)) == 0;
    free(stats);
    return merged;
}

static bool merge_verify(json_t *into, const json_t *from)
{
    static const char *const sums[] = {"checked_bytes", "unchecked_bytes", "unlisted_bytes", NULL};
    static const char *const flags[] = {"enabled", "bad_memory"};

    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++) {
        if (json_is_true(json_object_get(from, flags[i])))
            json_object_set_new(into, flags[i], json_true());
    }
    if (!add_integers(into, from, sums))
        return false;
    return json_array_extend(json_object_get(into, "errors"), json_object_get(from, "errors")) == 0;
}

static bool merge_job(json_t *jobs, json_t *job)
{
    static const char *const sums[] = {"total_err", "laid_out_bytes", "syncs", NULL};
    json_t *into;
    size_t index;

    json_array_foreach (jobs, index, into) {
        if (!json_equal(json_object_get(into, "jobname"), json_object_get(job, "jobname")) ||
            report_integer(into, "groupid") != report_integer(job, "groupid"))
            continue;
        if (report_integer(into, "total_err") == 0 && report_integer(job, "error") != 0)
            json_object_set(into, "error", json_object_get(job, "error"));
        if (!add_integers(into, job, sums))
            return false;
        if (!merge_stats(into, job, "read"))
            return false;
        if (!merge_stats(into, job, "write"))
            return false;
        return merge_verify(json_object_get(into, "verify"), json_object_get(job, "verify"));
    }
    if (!json_is_object(json_object_get(job, "verify")))
        return false;
    return json_array_append(jobs, job) == 0;
}

static bool merge_report(json_t *merged, json_t *report)
{
    int format, status;
    json_int_t rank_count;
    json_t *ranks, *jobs, *job;
    size_t index;

    if (json_unpack(report, "{si si so sI so}", "format", &format, "exit_status", &status, "ranks",
                    &ranks, "rank_count", &rank_count, "jobs", &jobs) != 0 ||
        format != REPORT_FORMAT || status < 0 || status > UINT8_MAX || !json_is_array(jobs))
        return false;
    if (json_array_extend(json_object_get(merged, "ranks"), ranks) != 0)
        return false;
    json_integer_set(json_object_get(merged, "exit_status"),
                     run_worse_status((int)report_integer(merged, "exit_status"), status));
    json_integer_set(json_object_get(merged, "rank_count"),
                     MAX(rank_count, report_integer(merged, "rank_count")));
    json_array_foreach (jobs, index, job) {
        if (!merge_job(json_object_get(merged, "jobs"), job))
            return false;
    }
    return true;
}

static bool has_more(FILE *input)
{
    int next;

    do
        next = getc(input);
    while (isspace(next));
    if (next == EOF)
        return false;
    return ungetc(next, input) != EOF;
}

/* A file may hold many reports, one after the other. */
static bool merge_stream(json_t *merged, FILE *input, const char *path)
{
    do {
        json_error_t error;
        json_t *report = json_loadf(input, JSON_DISABLE_EOF_CHECK, &error);
        bool parsed = report != NULL;
        bool joined = parsed ? merge_report(merged, report) : false;
        json_decref(report);
        if (!joined) {
            log_line("%s is not a report of ninepin-verify --output-format=json%s%s", path,
                     parsed ? "" : ": ", parsed ? "" : error.text);
            return false;
        }
    } while (has_more(input));
    return true;
}

static bool merge_file(json_t *merged, const char *path)
{
    if (strcmp(path, "-") == 0)
        return merge_stream(merged, stdin, "standard input");
    FILE *input = fopen(path, "re");
    if (!input) {
        log_line("cannot open %s: %s", path, strerror(errno));
        return false;
    }
    bool merged_all = merge_stream(merged, input, path);
    fclose(input);
    return merged_all;
}

/* A rank that died left no report, and the reports of the others must not pass for a complete
 * run. */
static void check_ranks(json_t *merged)
{
    json_t *seen = json_object(), *rank;
    json_int_t count = report_integer(merged, "rank_count");
    size_t index;

    json_array_foreach (json_object_get(merged, "ranks"), index, rank) {
        char key[32];
        snprintf(key, sizeof key, "%lld", json_integer_value(rank));
        json_object_set_new(seen, key, json_true());
    }
    if ((json_int_t)json_object_size(seen) < count) {
        log_line("only %zu of %lld ranks have a report here", json_object_size(seen), count);
        json_integer_set(json_object_get(merged, "exit_status"), EXIT_IO_ERROR);
    }
    json_decref(seen);
}

json_t *merge_reports(char *const paths[], size_t count)
{
    json_t *merged = json_pack("{si ss si s[] si s[]}", "format", REPORT_FORMAT, "version",
                               PACKAGE_VERSION, "exit_status", 0, "ranks", "rank_count", 0, "jobs");

    for (size_t i = 0; i < count; i++) {
        if (!merge_file(merged, paths[i])) {
            json_decref(merged);
            return NULL;
        }
    }
    check_ranks(merged);
    return merged;
}
