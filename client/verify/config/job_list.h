/* Makes the finalized jobs of a command from its job options and job files. The two ways differ:
 * ours has one job file or one job, and the command line wins; with --fio, each --name starts a
 * job, and what comes before the first is only the default for all jobs.
 *
 * For the main thread. The jobs borrow the strings of the request. */
#pragma once

#include "client/verify/config/jobfile.h"

struct job_setting {
    const char *name, *value;
};

/* What the command line says about jobs. */
struct job_request {
    bool fio;
    struct job_setting *settings; /* in the order given, each with a valid value */
    size_t setting_count;
    const char **paths; /* of job files */
    size_t path_count;
    const char **sections;
    size_t section_count;
    const char *operand; /* the data file, or NULL */
    bool has_server, has_state, shifts_rank;
};

/* Returns 0, or -EINVAL after logging why. Call jobfile_free either way. */
int job_list_make(struct jobfile *list, const struct job_request *request);
