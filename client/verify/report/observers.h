/* What watches a run as it goes, whatever its workload: the timelines, --status-interval and
 * --plot.
 *
 * For the main thread. The command and the stream are borrowed until observers_finish. */
#pragma once

#include "client/verify/config/command.h"
#include "client/verify/report/status.h"

struct observers {
    struct timeline_set timelines;

    /* Private. */
    struct status status;
    FILE *plot;
    const char *plot_path;
};

/* `output` is that of the report. Returns EXIT_SUCCESS, or logs why not and leaves nothing to
 * finish. */
int observers_start(struct observers *observers, const struct command *command, FILE *output);
/* Stops the status, draws the plot and frees the timelines. Returns the run's `exit_status`, or a
 * worse one if the plot cannot be written. */
int observers_finish(struct observers *observers, int exit_status);
