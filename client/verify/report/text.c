#include "client/verify/report/text.h"

#include "client/verify/base/units.h"
#include "client/verify/report/report.h"
#include "common/base.h"

#include <stdlib.h>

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

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_stats(FILE *output, const json_t *job, const char *direction)
{
    const json_t *stats = json_object_get(job, direction);
    const json_t *latency = json_object_get(stats, "clat_ns");
    const json_t *shares = json_object_get(latency, "percentile");

    if (number(stats, "total_ios") == 0)
        return;
    fprintf(output, "  %-8s%s in %s: %s/s, %.0f IOPS\n", direction,
            units_bytes(number(stats, "io_bytes")).text,
            units_time(number(stats, "runtime_ns")).text,
            units_bytes(number(stats, "bw_bytes")).text, number(stats, "iops"));
    fprintf(output, "          latency p50 %s, p90 %s, p99 %s, p99.9 %s, max %s\n",
            units_time(number(shares, "50.000000")).text,
            units_time(number(shares, "90.000000")).text,
            units_time(number(shares, "99.000000")).text,
            units_time(number(shares, "99.900000")).text, units_time(number(latency, "max")).text);
}

static void print_details(FILE *output, const json_t *error)
{
    const char *kind = json_string_value(json_object_get(error, "kind"));
    json_int_t bits = report_integer(error, "bits"), first = report_integer(error, "first_bad");

    if (bits) {
        fprintf(output, ": %lld %s, first in byte %lld (0x%02llx, should be 0x%02llx)", bits,
                bits == 1 ? "bit differs" : "bits differ", first,
                report_integer(error, "found_byte"), report_integer(error, "expected_byte"));
    } else if (json_object_get(error, "meant_file")) {
        fprintf(output, ": the data at %lld was meant for offset %lld of ", first,
                report_integer(error, "meant_offset"));
        print_text(output, error, "meant_file");
    } else if (json_object_get(error, "found_generation")) {
        fprintf(output, ": generation %lld at %lld, should be %lld",
                report_integer(error, "found_generation"), first,
                report_integer(error, "expected_generation"));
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
            units_bytes(number(verify, "checked_bytes")).text, count,
            count == 1 ? "range" : "ranges");
    if (number(verify, "unlisted_bytes") > 0)
        fprintf(output, " and %s more that is bad",
                units_bytes(number(verify, "unlisted_bytes")).text);
    if (number(verify, "unchecked_bytes") > 0)
        fprintf(output, "; %s not checked", units_bytes(number(verify, "unchecked_bytes")).text);
    fputc('\n', output);
    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
        const json_t *error = json_array_get(errors, i);
        fputs("    ", output);
        print_text(output, error, "file");
        fprintf(output, ": offset %lld, length %lld: ", report_integer(error, "offset"),
                report_integer(error, "length"));
        print_text(output, error, "kind");
        print_details(output, error);
        fputc('\n', output);
    }
    if (count > MAX_LISTED)
        fprintf(output, "    and %zu more, which --output-format=json lists\n", count - MAX_LISTED);
}

static void print_job(FILE *output, const json_t *job)
{
    static const struct {
        const char *before, *key;
    } heading[] = {{": ", "rw"}, {", bs ", "bs"}, {", ", "ioengine"}, {", depth ", "iodepth"}};

    print_text(output, job, "jobname");
    for (size_t i = 0; i < ARRAY_LENGTH(heading); i++) {
        fputs(heading[i].before, output);
        print_text(output, json_object_get(job, "job options"), heading[i].key);
    }
    fputc('\n', output);
    if (number(job, "laid_out_bytes") > 0)
        fprintf(output, "  layout  %s written first\n",
                units_bytes(number(job, "laid_out_bytes")).text);
    print_stats(output, job, "write");
    print_stats(output, job, "read");
    if (number(job, "total_err") > 0)
        fprintf(output, "  failed  %lld, first with: %s\n", report_integer(job, "total_err"),
                strerror((int)report_integer(job, "error")));
    print_verify(output, json_object_get(job, "verify"));
}

void text_print_report(FILE *output, json_t *report)
{
    static const char *const results[] = {[EXIT_SUCCESS] = "ok",
                                          [EXIT_BAD_DATA] = "FAILED: bad data",
                                          [EXIT_USAGE] = "FAILED: wrong options",
                                          [EXIT_IO_ERROR] =
                                              "FAILED: I/O error, or nothing to check"};
    const json_t *ranks = json_object_get(report, "ranks"), *job;
    size_t status = (size_t)report_integer(report, "exit_status"), index;

    if (json_array_size(ranks) == 1)
        fprintf(output, "rank %lld\n", json_integer_value(json_array_get(ranks, 0)));
    else if (json_array_size(ranks) > 1)
        fprintf(output, "%zu ranks\n", json_array_size(ranks));
    json_array_foreach (json_object_get(report, "jobs"), index, job)
        print_job(output, job);
    fprintf(output, "%s\n", status < ARRAY_LENGTH(results) ? results[status] : "interrupted");
}
