#include "client/verify/report/text.h"

#include "client/verify/base/percentiles.h"
#include "client/verify/base/problem.h"
#include "client/verify/base/units.h"
#include "client/verify/report/fields.h"
#include "common/base.h"
#include "common/log.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_LISTED = 50
};

static void print_text(FILE *output, const json_t *object, const char *key)
{
    const json_t *string = json_object_get(object, key);
    char escaped[LOG_ESCAPED_SIZE(PATH_MAX)];

    log_escape(escaped, sizeof escaped, json_string_value(string), json_string_length(string));
    fputs(escaped, output);
}

/* A string member, and the words that lead up to it. */
struct text_part {
    const char *before, *key;
};

/* Prints those of the parts that the object has, and ends the line. */
static void print_parts(FILE *output, const json_t *object, const struct text_part parts[],
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!json_object_get(object, parts[i].key))
            continue;
        fputs(parts[i].before, output);
        print_text(output, object, parts[i].key);
    }
    fputc('\n', output);
}

static void print_latency(FILE *output, const json_t *latency)
{
    const json_t *shares = json_object_get(latency, "percentile");

    fprintf(output, "latency p50 %s, p90 %s, p99 %s, p99.9 %s, max %s\n",
            units_time(field_number(shares, "50.000000")).text,
            units_time(field_number(shares, "90.000000")).text,
            units_time(field_number(shares, "99.000000")).text,
            units_time(field_number(shares, "99.900000")).text,
            units_time(field_number(latency, "max")).text);
}

/* The line for the job's percentile_list, if it has one. */
static void print_listed_percentiles(FILE *output, const json_t *job, const json_t *latency)
{
    const json_t *list = json_object_get(json_object_get(job, "job options"), "percentile_list");
    struct percentiles listed;

    percentiles_parse(&listed, json_string_value(list));
    for (size_t i = 0; i < listed.count; i++) {
        char key[32];
        snprintf(key, sizeof key, "%f", listed.shares[i]);
        fprintf(output, "%s p%.9g %s%s", i == 0 ? "          listed" : ",", listed.shares[i],
                units_time(field_number(json_object_get(latency, "percentile"), key)).text,
                i + 1 == listed.count ? "\n" : "");
    }
}

static void print_stats(FILE *output, const json_t *job, const char *label, const json_t *stats)
{
    if (field_number(stats, "total_ios") == 0)
        return;
    fprintf(output, "  %-8s%s in %s: %s/s, %.0f IOPS\n          ", label,
            units_bytes(field_number(stats, "io_bytes")).text,
            units_time(field_number(stats, "runtime_ns")).text,
            units_bytes(field_number(stats, "bw_bytes")).text, field_number(stats, "iops"));
    print_latency(output, json_object_get(stats, "clat_ns"));
    print_listed_percentiles(output, job, json_object_get(stats, "clat_ns"));
}

static void print_syncs(FILE *output, const json_t *job)
{
    const json_t *syncs = json_object_get(job, "sync");

    if (field_number(syncs, "total_ios") == 0)
        return;
    fprintf(output, "  sync    %lld: ", field_integer(syncs, "total_ios"));
    print_latency(output, json_object_get(syncs, "lat_ns"));
    print_listed_percentiles(output, job, json_object_get(syncs, "lat_ns"));
}

/* A row for each member of `table`. `with_rates` adds the columns for their rates. */
static void print_table(FILE *output, json_t *table, const char *heading, bool with_rates)
{
    static const char *const shares[] = {"50.000000", "90.000000", "99.000000", "99.900000"};
    const json_t *stats;
    const char *name;

    if (json_object_size(table) == 0)
        return;
    fprintf(output, "  %-13s %9s%s %9s %9s %9s %9s %9s\n", heading, "count",
            with_rates ? "  a second" : "", "p50", "p90", "p99", "p99.9", "max");
    json_object_foreach (table, name, stats) {
        const json_t *latency = json_object_get(stats, "clat_ns");
        char escaped[64];
        log_escape(escaped, sizeof escaped, name, strlen(name));
        fprintf(output, "  %-13s %9lld", escaped, field_integer(stats, "total_ios"));
        if (with_rates)
            fprintf(output, " %9.0f", field_number(stats, "iops"));
        for (size_t i = 0; i < ARRAY_LENGTH(shares); i++)
            fprintf(
                output, " %9s",
                units_time(field_number(json_object_get(latency, "percentile"), shares[i])).text);
        fprintf(output, " %9s\n", units_time(field_number(latency, "max")).text);
    }
}

/* What a final report and an interim one have in common. */
static void print_figures(FILE *output, const json_t *job)
{
    print_stats(output, job, "write", json_object_get(job, "write"));
    print_stats(output, job, "read", json_object_get(job, "read"));
    print_stats(output, job, "mixed", json_object_get(job, "mixed"));
    print_syncs(output, job);
    print_stats(output, job, "reread",
                json_object_get(json_object_get(job, "verify"), "read_back"));
    print_table(output, json_object_get(job, "phases"), "phase", true);
    print_table(output, json_object_get(job, "delays"), "time to show", false);
}

static void print_details(FILE *output, const json_t *error)
{
    const char *kind = json_string_value(json_object_get(error, "kind"));
    json_int_t bits = field_integer(error, "bits"), first = field_integer(error, "first_bad");

    if (bits) {
        fprintf(output, ": %lld %s, first in byte %lld (0x%02llx, should be 0x%02llx)", bits,
                bits == 1 ? "bit differs" : "bits differ", first,
                field_integer(error, "found_byte"), field_integer(error, "expected_byte"));
    } else if (json_object_get(error, "meant_file")) {
        fprintf(output, ": the data at %lld was meant for offset %lld of ", first,
                field_integer(error, "meant_offset"));
        print_text(output, error, "meant_file");
    } else if (json_object_get(error, "found_generation")) {
        fprintf(output, ": generation %lld at %lld, should be %lld",
                field_integer(error, "found_generation"), first,
                field_integer(error, "expected_generation"));
    } else if (kind && (strcmp(kind, "stale") == 0 || strcmp(kind, "torn") == 0)) {
        fprintf(output, ": the data at %lld is from another run", first);
    }
}

static void print_verify(FILE *output, const json_t *verify)
{
    const json_t *errors = json_object_get(verify, "errors");
    size_t count = json_array_size(errors);

    if (!json_is_true(json_object_get(verify, "enabled"))) {
        fputs("  verify  off: nothing was checked\n", output);
        return;
    }
    fprintf(output, "  verify  %s checked, %zu bad %s",
            units_bytes(field_number(verify, "checked_bytes")).text, count,
            count == 1 ? "range" : "ranges");
    if (field_number(verify, "unlisted_bytes") > 0)
        fprintf(output, " and %s more that is bad",
                units_bytes(field_number(verify, "unlisted_bytes")).text);
    if (field_number(verify, "unchecked_bytes") > 0)
        fprintf(output, "; %s not checked",
                units_bytes(field_number(verify, "unchecked_bytes")).text);
    fputc('\n', output);
    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
        const json_t *error = json_array_get(errors, i);
        fputs("    ", output);
        print_text(output, error, "file");
        fprintf(output, ": offset %lld, length %lld: ", field_integer(error, "offset"),
                field_integer(error, "length"));
        print_text(output, error, "kind");
        print_details(output, error);
        fputc('\n', output);
    }
    if (count > MAX_LISTED)
        fprintf(output, "    and %zu more, which --output-format=json lists\n", count - MAX_LISTED);
}

static void print_findings(FILE *output, const json_t *verify)
{
    const json_t *errors = json_object_get(verify, "errors");
    size_t count = json_array_size(errors);
    json_int_t total = (json_int_t)count + field_integer(verify, "unlisted_errors");

    fprintf(output, "  verify  %lld files and %s checked, %lld %s",
            field_integer(verify, "checked_files"),
            units_bytes(field_number(verify, "checked_bytes")).text, total,
            total == 1 ? "fault" : "faults");
    if (field_number(verify, "unchecked_files") > 0)
        fprintf(output, "; %lld files not checked", field_integer(verify, "unchecked_files"));
    fputc('\n', output);
    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
        static const struct text_part parts[] = {
            {"    ", "file"}, {": ", "kind"}, {" in ", "phase"}, {": ", "detail"}};
        print_parts(output, json_array_get(errors, i), parts, ARRAY_LENGTH(parts));
    }
    if (count > MAX_LISTED)
        fprintf(output, "    and %zu more, which --output-format=json lists\n", count - MAX_LISTED);
}

static void print_job(FILE *output, const json_t *job)
{
    static const struct text_part heading[] = {{": ", "workload"},
                                               {": ", "rw"},
                                               {", bs ", "bs"},
                                               {", nrfiles ", "nrfiles"},
                                               {", filesize ", "filesize"},
                                               {", ", "ioengine"},
                                               {", depth ", "iodepth"},
                                               {", peer ", "peer"}};

    print_text(output, job, "jobname");
    print_parts(output, json_object_get(job, "job options"), heading, ARRAY_LENGTH(heading));
    if (field_number(job, "laid_out_bytes") > 0)
        fprintf(output, "  layout  %s written first\n",
                units_bytes(field_number(job, "laid_out_bytes")).text);
    print_figures(output, job);
    if (field_number(job, "total_err") > 0)
        fprintf(output, "  failed  %lld, first with: %s\n", field_integer(job, "total_err"),
                strerror((int)field_integer(job, "error")));
    if (json_object_get(job, "phases"))
        print_findings(output, json_object_get(job, "verify"));
    else
        print_verify(output, json_object_get(job, "verify"));
}

static void print_interim(FILE *output, const json_t *report)
{
    const json_t *job;
    size_t index;

    json_array_foreach (json_object_get(report, "jobs"), index, job) {
        json_int_t failed_checks = field_integer(json_object_get(job, "verify"), "failed_checks");
        print_text(output, job, "jobname");
        fprintf(output, ": after %.1f s\n", field_number(report, "elapsed_ms") / 1000);
        print_figures(output, job);
        if (field_number(job, "total_err") > 0)
            fprintf(output, "  failed  %lld so far\n", field_integer(job, "total_err"));
        if (failed_checks > 0)
            fprintf(output, "  verify  bad data, found %lld times so far\n", failed_checks);
    }
}

const char *text_of_status(int exit_status)
{
    static const char *const results[] = {[EXIT_SUCCESS] = "ok",
                                          [EXIT_BAD_DATA] = "FAILED: bad data",
                                          [EXIT_USAGE] = "FAILED: wrong options",
                                          [EXIT_IO_ERROR] =
                                              "FAILED: I/O error, or nothing to check"};

    return (size_t)exit_status < ARRAY_LENGTH(results) ? results[exit_status] : "interrupted";
}

void text_print_report(FILE *output, json_t *report)
{
    const json_t *ranks = json_object_get(report, "ranks"), *job;
    size_t index;

    if (json_is_true(json_object_get(report, "interim"))) {
        print_interim(output, report);
        return;
    }
    if (json_array_size(ranks) == 1)
        fprintf(output, "rank %lld\n", json_integer_value(json_array_get(ranks, 0)));
    else if (json_array_size(ranks) > 1)
        fprintf(output, "%zu ranks\n", json_array_size(ranks));
    json_array_foreach (json_object_get(report, "jobs"), index, job)
        print_job(output, job);
    fprintf(output, "%s\n", text_of_status((int)field_integer(report, "exit_status")));
}
