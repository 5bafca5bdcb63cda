/* Reads fio's job files. It does not use inih, which never reports a section without options (a
 * common kind of job), cuts long lines and takes ':' for '='.
 *
 * Any thread. A jobfile owns its jobs and their strings, and borrows nothing. */
#pragma once

#include "client/verify/config/job.h"

enum {
    JOBFILE_MAX_SIZE = 1 << 20,
    JOBFILE_MAX_JOBS = 1024,
};

struct jobfile {
    char *text; /* what the jobs' strings point into */
    struct job *jobs;
    size_t count;
};

/* Each returns 0, or a negative errno and a problem. Call jobfile_free either way. The jobs are not
 * yet finalized. A line is skipped, whatever its value, if its option was given in `overrides`. */
int jobfile_parse(struct jobfile *file, const char *bytes, size_t length,
                  const struct job *overrides, struct problem *problem);
int jobfile_load(struct jobfile *file, const char *path, const struct job *overrides,
                 struct problem *problem);

void jobfile_free(struct jobfile *file);
