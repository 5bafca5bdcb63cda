/* --merge: joins the reports of runs that took place at the same time. Jobs of one name become one,
 * as job_sum.h describes.
 *
 * For the main thread. The paths are borrowed. */
#pragma once

#include <jansson.h>

/* Joins the reports in some files, of which "-" is standard input. Returns a new reference, or logs
 * why it returns NULL. */
json_t *merge_reports(char *const paths[], size_t count);
