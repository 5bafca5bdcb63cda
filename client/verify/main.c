/* ninepin-verify: a load generator and data checker for any file system or 9P2000.L server. */
#include "client/verify/config/command.h"
#include "client/verify/report/merge.h"
#include "client/verify/report/report.h"
#include "client/verify/report/text.h"
#include "common/base.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Takes the report, which may be NULL for want of memory. */
static int emit(FILE *output, json_t *report, bool as_json)
{
    int status = report ? (int)report_integer(report, "exit_status") : EXIT_IO_ERROR;

    if (!report) {
        log_line("no memory for the report");
    } else if (as_json) {
        json_dumpf(report, output, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        fputc('\n', output);
    } else {
        text_print_report(output, report);
    }
    json_decref(report);
    return status;
}

static int run_and_report(const struct command *command, FILE *output)
{
    const struct rank *rank = &command->rank;
    struct run run = {.context = {command->has_server ? &command->server : NULL, *rank}};
    char *state_path =
        command->state_path ? rank_path(rank, rank->files, command->state_path) : NULL;

    if (command->state_path && !state_path)
        return emit(output, NULL, false);
    run_jobs(&run, command->jobs.jobs, command->jobs.count, state_path);
    int status = run.finished ? emit(output, report_of_run(&run), command->format == COMMAND_JSON)
                              : run_status(&run);
    run_free(&run);
    free(state_path);
    return status;
}

/* Opened before the run, so that a long one cannot end with nowhere to report. */
static FILE *open_output(const struct command *command)
{
    if (!command->output_path)
        return stdout;
    char *path = rank_path(&command->rank, command->rank.own, command->output_path);
    FILE *output = path ? fopen(path, "we") : NULL;
    if (!output)
        log_line("cannot write %s: %s", command->output_path, strerror(errno));
    free(path);
    return output;
}

static int execute(const struct command *command)
{
    json_t *merged =
        command->merge ? merge_reports(command->operands, command->operand_count) : NULL;

    if (command->merge && !merged)
        return EXIT_USAGE;
    FILE *output = open_output(command);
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
