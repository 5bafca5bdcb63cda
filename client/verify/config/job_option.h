/* A job's options by name: how each is spelled, and which values it takes. In names, letter case is
 * ignored and - is the same as _.
 *
 * Any thread. The job borrows the values that it is given. */
#pragma once

#include "client/verify/config/job.h"

/* `value` is NULL for an option without one. Returns 0, or -EINVAL and a problem. */
int job_option_set(struct job *job, const char *name, const char *value, struct problem *problem);
/* Whether job_option_set has set this option, so that the job does not just have its default. */
bool job_option_given(const struct job *job, const char *name);
bool job_option_exists(const char *name);
/* Whether an option is one of fio's that is accepted but has no effect here. */
bool job_option_is_ignored(const char *name);
/* Every name that job_option_set takes, by index; NULL past the last. */
const char *job_option_name(size_t index, bool *needs_value);
/* The job's value of the option rw, as it is spelled. */
const char *job_option_rw_name(const struct job *job);
