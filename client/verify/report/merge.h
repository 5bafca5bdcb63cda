/* --merge: joins the reports of jobs that ran at the same time. Jobs of one name become one: their
 * counts add up, their time is the longest, and their percentiles come from the sum of their
 * histograms.
 *
 * For the main thread. The paths are borrowed. */
#pragma once

#include <jansson.h>

/* Joins the reports in some files, of which "-" is standard input. Returns a new reference, or logs
 * why it returns NULL. */
json_t *merge_reports(char *const paths[], size_t count);
