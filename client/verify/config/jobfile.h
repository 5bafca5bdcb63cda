/* Reads fio's job files. It does not use inih, which never reports a section without options (a
 * common kind of job), cuts long lines and takes ':' for '='.
 *
 * For the main thread. A jobfile starts zeroed, and gathers the jobs of any number of files. It
 * owns them and the strings that came from the files. */
#pragma once

#include "client/verify/config/job.h"

enum {
    JOBFILE_MAX_SIZE = 1 << 20, /* with what it includes */
    JOBFILE_MAX_JOBS = 1024,
};

struct jobfile {
    struct job *jobs; /* not yet finalized */
    size_t count;
    struct jobfile_string *strings; /* private */
};

/* What the command line says about a job file. */
struct jobfile_rules {
    struct job defaults;
    const struct job *overrides; /* or NULL; a line for an option that it has is skipped */
    const char *const *sections; /* the only jobs to take, unless there are none */
    size_t section_count;
};

/* Each adds jobs, and returns 0, or -EINVAL and a problem. Call jobfile_free either way. */
int jobfile_add(struct jobfile *file, const struct job *job, struct problem *problem);
/* The path "-" is standard input. */
int jobfile_load(struct jobfile *file, const char *path, const struct jobfile_rules *rules,
                 struct problem *problem);
/* Opens no file, so it refuses `include`. */
int jobfile_parse(struct jobfile *file, const char *bytes, size_t length,
                  const struct jobfile_rules *rules, struct problem *problem);

void jobfile_free(struct jobfile *file);

/* Whether a regular file starts as a job file does, or as one that a job file includes, even if it
 * has mistakes or is in UTF-16. */
bool jobfile_recognize(const char *path);
