/* ninepin-verify: a load generator and data checker for any file system or 9P2000.L server. */
#include "client/verify/coherence/coherence.h"
#include "client/verify/config/command.h"
#include "client/verify/files/files.h"
#include "client/verify/report/fields.h"
#include "client/verify/report/merge.h"
#include "client/verify/report/observers.h"
#include "client/verify/report/output.h"
#include "client/verify/report/report.h"
#include "common/base.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Takes the report, which may be NULL for want of memory. */
static int emit(FILE *output, json_t *report, bool as_json)
{
    if (!report) {
        log_line("no memory for the report");
        return EXIT_IO_ERROR;
    }
    int status = (int)field_integer(report, "exit_status");
    output_report(output, report, as_json);
    json_decref(report);
    return status;
}

static struct outcome run_blocks(const struct command *command, struct timeline_set *timelines,
                                 const char *state_path)
{
    struct run run = {.context = {command->has_server ? &command->server : NULL, command->rank,
                                  .timelines = timelines}};

    run_jobs(&run, command->jobs.jobs, command->jobs.count, state_path);
    struct outcome outcome = {run_status(&run), run.finished > 0,
                              run.finished ? report_of_run(&run) : NULL};
    run_free(&run);
    return outcome;
}

static struct outcome run_workload(const struct command *command, struct timeline_set *timelines,
                                   const char *state_path)
{
    switch (command->jobs.jobs[0].workload) {
    case JOB_FILES:
        return files_run(command, timelines, state_path);
    case JOB_COHERENCE:
        return coherence_run(command, timelines);
    default:
        return run_blocks(command, timelines, state_path);
    }
}

static int run_and_report(const struct command *command, FILE *output)
{
    const struct rank *rank = &command->rank;
    char *state_path =
        command->state_path ? rank_path(rank, rank->files, command->state_path) : NULL;
    struct observers observers;

    if (command->state_path && !state_path)
        return emit(output, NULL, false);
    int status = observers_start(&observers, command, output);
    if (status == EXIT_SUCCESS) {
        struct outcome outcome = run_workload(command, &observers.timelines, state_path);
        status = observers_finish(&observers, outcome.exit_status);
        if (outcome.started)
            status = emit(output, output_new_report(outcome.jobs, status, rank),
                          command->format == COMMAND_JSON);
    }
    free(state_path);
    return status;
}

static int execute(const struct command *command)
{
    if (command->merge && (command->plot_path || command->status_interval)) {
        log_line("--plot and --status-interval watch a run, and --merge makes none");
        return EXIT_USAGE;
    }
    if (!output_may_replace(command->output_path, &command->rank) ||
        !output_may_replace(command->plot_path, &command->rank))
        return EXIT_USAGE;
    json_t *merged =
        command->merge ? merge_reports(command->operands, command->operand_count) : NULL;

    if (command->merge && !merged)
        return EXIT_USAGE;
    /* Opened before the run, so that a long one cannot end with nowhere to report. */
    FILE *output =
        command->output_path ? output_open(command->output_path, &command->rank) : stdout;
    if (!output) {
        json_decref(merged);
        return EXIT_IO_ERROR;
    }
    int status = merged ? emit(output, merged, command->format != COMMAND_TEXT)
                        : run_and_report(command, output);
    bool failed = ferror(output);
    if (fclose(output) == 0 && !failed)
        return status;
    log_line("cannot write the report: %s", strerror(errno));
    return EXIT_IO_ERROR;
}

int main(int argc, char *argv[])
{
    struct command command;
    struct rlimit files;

    /* EPIPE and EFBIG are errors to report, and the state file must still be saved after them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    int status = command_parse(&command, argc, argv);
    if (status == COMMAND_READY)
        status = execute(&command);
    command_free(&command);
    return status;
}
