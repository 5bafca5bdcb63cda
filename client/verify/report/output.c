#include "client/verify/report/output.h"

#include "client/verify/base/text.h"
#include "client/verify/config/jobfile.h"
#include "client/verify/format/contents.h"
#include "client/verify/report/fio_fields.h"
#include "client/verify/report/text.h"
#include "common/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* What kind of input to this program a file is, or NULL if it is none. */
static const char *kind_of_input(const char *path)
{
    char start[STAMP_SIZE + 1] = "";
    const char *text = start;
    struct stat status;
    struct stamp stamp;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    FILE *input = fopen(path, "re");
    if (!input)
        return NULL;
    size_t length = fread(start, 1, STAMP_SIZE, input);
    fclose(input);
    if (length == STAMP_SIZE && contents_decode_stamp(&stamp, (const uint8_t *)start))
        return "data file";
    if (text_skip(&text, "ninepin-verify state ") || text_skip(&text, "ninepin-verify tree "))
        return "state file";
    return jobfile_recognize(path) ? "job file" : NULL;
}

bool output_may_replace(const char *path, const struct rank *rank)
{
    char *ranked = path ? rank_path(rank, rank->own, path) : NULL;
    const char *kind = ranked ? kind_of_input(ranked) : NULL;

    if (kind)
        log_line("%s is a %s, which a report or a plot would replace: choose another name", ranked,
                 kind);
    free(ranked);
    return !kind;
}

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
