/* Joins the reports of jobs that ran at the same time, for group_reporting and --merge. Their
 * counts add up, their time is the longest, and their percentiles come from the sum of their
 * histograms.
 *
 * Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds `job` to `into`. Returns false if either is not a job's report. */
bool job_sum_add(json_t *into, json_t *job);

/* Takes `job`, and appends it to `jobs`. With `group_reporting` it is added to the last one
 * instead, if that is of the same group. Returns false if out of memory. */
bool job_sum_append(json_t *jobs, json_t *job, bool group_reporting);
