#include "client/verify/run/trace.h"

#include "client/verify/run/completion.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static uint64_t microseconds(const struct trace *trace)
{
    return (clock_now() - trace->began) / MICROSECOND;
}

static void note_files(const struct trace *trace, const struct worker *worker, const char *action)
{
    for (size_t i = 0; i < worker->target_count; i++)
        fprintf(trace->output, "%" PRIu64 " %s %s\n", microseconds(trace), worker->targets[i].path,
                action);
}

void trace_open(struct trace *trace, struct worker *worker)
{
    const struct rank *rank = &worker->context->rank;

    *trace = (struct trace){.began = clock_now()};
    if (!worker->job.iolog)
        return;
    for (size_t i = 0; i < worker->target_count; i++) {
        if (!strpbrk(worker->targets[i].path, " \t\n\v\f\r"))
            continue;
        completion_fail(worker, "put into an iolog a name with white space, such as",
                        worker->targets[i].path, -EINVAL);
        worker->workload_ended = true;
        return;
    }
    /* As in fio it is added to, so that jobs that run one after the other can share it. */
    char *path = rank_path(rank, rank->own, worker->job.iolog);
    trace->output = path ? fopen(path, "ae") : NULL;
    if (trace->output) {
        fputs("fio version 3 iolog\n", trace->output);
        note_files(trace, worker, "add");
        note_files(trace, worker, "open");
    } else {
        completion_fail(worker, "write", worker->job.iolog, -errno);
        worker->workload_ended = true;
    }
    free(path);
}

void trace_add(const struct trace *trace, const char *action, const struct target *target,
               uint64_t offset, uint64_t length)
{
    if (trace->output)
        fprintf(trace->output, "%" PRIu64 " %s %s %" PRIu64 " %" PRIu64 "\n", microseconds(trace),
                target->path, action, offset, length);
}

void trace_close(struct trace *trace, struct worker *worker)
{
    if (!trace->output)
        return;
    note_files(trace, worker, "close");
    bool failed = ferror(trace->output);
    if (fclose(trace->output) != 0)
        completion_fail(worker, "write", worker->job.iolog, -errno);
    else if (failed)
        completion_fail(worker, "write", worker->job.iolog, -EIO);
}
