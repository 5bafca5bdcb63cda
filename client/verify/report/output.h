/* A report as a whole: its frame, and its way out. The text is printed from the JSON, so that the
 * two always agree and a merged report prints like any other.
 *
 * Any thread. */
#pragma once

#include "client/verify/config/rank.h"

#include <jansson.h>
#include <stdio.h>

enum {
    REPORT_FORMAT = 1
};

/* What running a workload comes to. */
struct outcome {
    int exit_status;
    bool started; /* if not, the log says why, and there is nothing to report */
    json_t *jobs; /* a new reference; NULL if not started, or for want of memory */
};

/* Creates a file for output, whose name ends in the rank if there is one. Logs why it returns NULL.
 */
FILE *output_open(const char *path, const struct rank *rank);
/* False, after logging why, if output_open would destroy a job file, a state file or stamped data.
 * The path may be NULL. */
bool output_may_replace(const char *path, const struct rank *rank);

/* Takes `jobs`. Returns a new reference, or NULL if out of memory or if `jobs` is NULL. */
json_t *output_new_report(json_t *jobs, int exit_status, const struct rank *rank);

/* Borrows the report, and adds fio's fields to it for JSON. */
void output_report(FILE *output, json_t *report, bool as_json);
