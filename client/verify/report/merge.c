#include "client/verify/report/merge.h"

#include "client/verify/report/fields.h"
#include "client/verify/report/job_sum.h"
#include "client/verify/report/output.h"
#include "client/verify/stage/run.h"
#include "common/base.h"

#include <ctype.h>
#include <stdlib.h>

static bool has_objects(const json_t *job, const char *one, const char *other)
{
    return json_is_object(json_object_get(job, one)) && json_is_object(json_object_get(job, other));
}

/* Clones of one job in one report are joined too. */
static bool merge_job(json_t *jobs, json_t *job)
{
    const json_t *verify = json_object_get(job, "verify");
    json_t *into;
    size_t index;

    if (!json_is_array(json_object_get(verify, "errors")) ||
        !json_is_integer(json_object_get(job, "total_err")) ||
        !(has_objects(job, "read", "write") || has_objects(job, "phases", "job options")))
        return false;
    json_array_foreach (jobs, index, into) {
        if (json_equal(json_object_get(into, "jobname"), json_object_get(job, "jobname")) &&
            field_integer(into, "groupid") == field_integer(job, "groupid"))
            return job_sum_add(into, job);
    }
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
                     run_worse_status((int)field_integer(merged, "exit_status"), status));
    json_integer_set(json_object_get(merged, "rank_count"),
                     MAX(rank_count, field_integer(merged, "rank_count")));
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

/* A file may hold many reports, one after the other. Those of --status-interval are passed over. */
static bool merge_stream(json_t *merged, FILE *input, const char *path)
{
    bool interim;

    do {
        json_error_t error;
        json_t *report = json_loadf(input, JSON_DISABLE_EOF_CHECK, &error);
        bool parsed = report != NULL;
        interim = json_is_true(json_object_get(report, "interim"));
        bool joined = parsed && !interim ? merge_report(merged, report) : interim;
        json_decref(report);
        if (!joined) {
            log_line("%s is not a report of ninepin-verify --output-format=json%s%s", path,
                     parsed ? "" : ": ", parsed ? "" : error.text);
            return false;
        }
    } while (has_more(input));
    if (interim) {
        log_line("%s ends without a final report: its run has not finished", path);
        json_integer_set(json_object_get(merged, "exit_status"), EXIT_IO_ERROR);
    }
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
    json_int_t count = field_integer(merged, "rank_count");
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
    json_t *merged = output_new_report(json_array(), EXIT_SUCCESS, &(struct rank){0});

    for (size_t i = 0; i < count; i++) {
        if (!merge_file(merged, paths[i])) {
            json_decref(merged);
            return NULL;
        }
    }
    check_ranks(merged);
    return merged;
}
