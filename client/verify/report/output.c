#include "client/verify/report/output.h"

#include "client/verify/report/fio_fields.h"
#include "client/verify/report/text.h"
#include "common/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

FILE *output_open(const char *path, const struct rank *rank)
{
    char *ranked = rank_path(rank, rank->own, path);
    FILE *output = ranked ? fopen(ranked, "we") : NULL;

    if (!output)
        log_line("cannot write %s: %s", path, strerror(errno));
    free(ranked);
    return output;
}

json_t *output_new_report(json_t *jobs, int exit_status, const struct rank *rank)
{
    return json_pack("{si ss si so sI so}", "format", REPORT_FORMAT, "version", PACKAGE_VERSION,
                     "exit_status", exit_status, "ranks",
                     rank->present ? json_pack("[I]", (json_int_t)rank->own) : json_array(),
                     "rank_count", (json_int_t)rank->count, "jobs", jobs);
}

void output_report(FILE *output, json_t *report, bool as_json)
{
    if (!as_json) {
        text_print_report(output, report);
        return;
    }
    fio_fields_add(report);
    json_dumpf(report, output, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    fputc('\n', output);
}
