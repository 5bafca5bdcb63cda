#include "client/verify/run/worker_timeline.h"

#include <stdlib.h>

int worker_timeline_open(struct worker *worker, size_t number)
{
    static const char *const series[] = {[DIRECTION_READ] = "read",
                                         [DIRECTION_WRITE] = "write",
                                         [SERIES_SYNC] = "sync",
                                         [SERIES_READ_BACK] = "read_back",
                                         NULL};
    const struct job *job = &worker->job;
    struct timeline_label label = {job->name, worker->group, job->group_reporting, false, series};
    struct timeline *timeline = timeline_new(worker->context->timelines, &label);

    if (!timeline) {
        log_line("job %s: no memory for its statistics", job->name);
        return EXIT_IO_ERROR;
    }
    worker->queue.timeline = worker->verifier.timeline = timeline;
    if (!iolog_is_wanted(&job->logs))
        return EXIT_SUCCESS;
    timeline->log = iolog_open(job, number, &worker->context->rank);
    return timeline->log ? EXIT_SUCCESS : EXIT_IO_ERROR;
}

void worker_timeline_close(struct worker *worker)
{
    int error = timeline_end(worker->queue.timeline);

    if (error && worker->error_count++ == 0)
        worker->first_error = -error;
}
