#include "client/verify/config/command.h"

#include "client/verify/base/units.h"
#include "client/verify/config/help.h"
#include "client/verify/config/job_finalize.h"
#include "client/verify/config/job_option.h"
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"

#include <getopt.h>
#include <stdlib.h>

#define DEFAULT_TIMEOUT (60 * SECOND)

enum {
    MAX_SPELLINGS = 512,
    NAME_SIZE = 32,
};

enum flag {
    SERVER = 0x100,
    ANAME,
    PAYLOAD,
    TIMEOUT,
    JOB,
    STATE,
    RANK,
    RANK_SHIFT,
    OUTPUT,
    OUTPUT_FORMAT,
    STATUS_INTERVAL,
    PLOT,
    MERGE,
    SHOW_HELP,
    SHOW_VERSION,
    JOB_OPTION, /* plus its index */
};

/* The option table for getopt_long, which has each name both with _ and with -. */
struct spellings {
    struct option options[MAX_SPELLINGS + 1];
    char dashed[MAX_SPELLINGS][NAME_SIZE];
    size_t count;
};

struct setting {
    const char *name, *value;
};

struct parser {
    struct command *command;
    struct setting *settings;
    size_t setting_count;
    struct job given; /* a job with only the options of the command line */
    const char *job_path;
    const char *needs_server; /* an option that was given and needs --server */
    uint64_t rank_shift;
    struct problem problem;
};

static void spell(struct spellings *spellings, const char *name, int has_arg, int flag)
{
    char *dashed = spellings->dashed[spellings->count];

    spellings->options[spellings->count++] = (struct option){name, has_arg, NULL, flag};
    if (!strchr(name, '_'))
        return;
    snprintf(dashed, NAME_SIZE, "%s", name);
    for (char *at = dashed; (at = strchr(at, '_'));)
        *at = '-';
    spellings->options[spellings->count++] = (struct option){dashed, has_arg, NULL, flag};
}

static void spell_all(struct spellings *spellings)
{
    static const char *const names[] = {
        "server",          "aname", "payload",    "timeout", "job",
        "state",           "rank",  "rank_shift", "output",  "output_format",
        "status_interval", "plot",  "merge",      "help",    "version"};
    const char *name;
    bool needs_value;

    for (int flag = SERVER; flag < JOB_OPTION; flag++)
        spell(spellings, names[flag - SERVER], flag < MERGE ? required_argument : no_argument,
              flag);
    for (size_t i = 0; (name = job_option_name(i, &needs_value)); i++)
        spell(spellings, name, needs_value ? required_argument : optional_argument,
              JOB_OPTION + (int)i);
}

static int take_server_flag(struct parser *parser, int flag, const char *value)
{
    struct engine_server *server = &parser->command->server;
    const char *why;

    switch (flag) {
    case SERVER:
        parser->command->has_server = true;
        if (address_parse(&server->session.address, value, ADDRESS_TO_DIAL, &why) != 0)
            return REFUSE(&parser->problem, "--server %.200s: %s", value, why);
        return 0;
    case ANAME:
        parser->needs_server = "--aname";
        server->session.aname = value;
        return 0;
    case PAYLOAD:
        if (p9_payload_mode_parse(value, &server->session.rpc.payload) != 0)
            return REFUSE(&parser->problem, "--payload %.80s: choose auto, inline or separate",
                          value);
        return 0;
    default:
        parser->needs_server = "--timeout";
        if (units_parse_time(value, &server->timeout) != 0)
            return REFUSE(&parser->problem, "--timeout %.80s: expected a time such as 30s", value);
        return 0;
    }
}

static int take_flag(struct parser *parser, int flag, const char *value)
{
    struct command *command = parser->command;

    switch (flag) {
    case JOB:
        if (parser->job_path)
            return REFUSE(&parser->problem, "--job takes one file, which may hold many jobs");
        parser->job_path = value;
        return 0;
    case STATE:
        command->state_path = value;
        return 0;
    case RANK:
    case RANK_SHIFT:
        command->rank.present |= flag == RANK;
        if (value_parse_number(value, RANK_MAX,
                               flag == RANK ? &command->rank.own : &parser->rank_shift))
            return REFUSE(&parser->problem, "\"%.80s\" is not a rank: expected a number", value);
        return 0;
    case OUTPUT:
        command->output_path = value;
        return 0;
    case OUTPUT_FORMAT:
        command->format = strcasecmp(value, "normal") == 0 ? COMMAND_TEXT : COMMAND_JSON;
        if (command->format == COMMAND_JSON && strcasecmp(value, "json") != 0 &&
            strcasecmp(value, "json+") != 0)
            return REFUSE(&parser->problem, "--output-format %.80s: choose normal or json", value);
        return 0;
    case STATUS_INTERVAL:
        if (units_parse_time(value, &command->status_interval) != 0)
            return REFUSE(&parser->problem, "--status-interval %.80s: expected a time such as 5s",
                          value);
        return 0;
    case PLOT:
        command->plot_path = value;
        return 0;
    case MERGE:
        command->merge = true;
        return 0;
    default:
        return take_server_flag(parser, flag, value);
    }
}

static int take_job_option(struct parser *parser, int flag, char *const argv[])
{
    bool needs_value;
    struct setting setting = {job_option_name((size_t)(flag - JOB_OPTION), &needs_value), optarg};
    const char *next = argv[optind];

    if (strcmp(setting.name, "name") == 0 && job_option_given(&parser->given, "name"))
        return REFUSE(&parser->problem, "a second --name starts no second job here: put the jobs "
                                        "in a file, and use --job");
    /* "--direct 0" means what it says, and not a file named 0. */
    if (!setting.value && next && (strcmp(next, "0") == 0 || strcmp(next, "1") == 0))
        setting.value = argv[optind++];
    parser->settings[parser->setting_count++] = setting;
    return job_option_set(&parser->given, setting.name, setting.value, &parser->problem);
}

static int read_flags(struct parser *parser, int argc, char *argv[])
{
    struct spellings spellings = {0};

    spell_all(&spellings);
    for (int flag; (flag = getopt_long(argc, argv, ":h", spellings.options, NULL)) != -1;) {
        if (flag == SHOW_HELP || flag == 'h') {
            help_print();
            return EXIT_SUCCESS;
        }
        if (flag == SHOW_VERSION) {
            puts("ninepin-verify " PACKAGE_VERSION);
            return EXIT_SUCCESS;
        }
        if (flag < SERVER) {
            log_bad_option(flag, argv);
            return EXIT_USAGE;
        }
        int error = flag >= JOB_OPTION ? take_job_option(parser, flag, argv)
                                       : take_flag(parser, flag, optarg);
        if (error) {
            log_line("%s", parser->problem.text);
            return EXIT_USAGE;
        }
    }
    parser->command->operands = argv + optind;
    parser->command->operand_count = (size_t)(argc - optind);
    return COMMAND_READY;
}

static int finalize_job(struct parser *parser, struct job *job)
{
    const struct command *command = parser->command;
    struct problem *problem = &parser->problem;

    for (size_t i = 0; i < parser->setting_count; i++)
        job_option_set(job, parser->settings[i].name, parser->settings[i].value, problem);
    job->operand = command->operands[0];
    if (!parser->job_path && !job->operand && !job->filename && !job->directory &&
        !job_option_given(job, "name") && job->engine != JOB_NULL)
        return REFUSE(problem, "name a FILE to work on; see --help");
    if (job->engine == JOB_NULL && (command->has_server || command->state_path))
        return REFUSE(problem, "the null engine keeps no data, so %s has no use",
                      command->has_server ? "--server" : "--state");
    if (parser->rank_shift && job_writes(job))
        return REFUSE(problem,
                      "--rank_shift is for checking another rank's files: add --verify_only");
    /* Without a sync, the state file would record nothing as durable, and a later check could find
     * no loss. */
    if (command->state_path && !job_option_given(job, "end_fsync"))
        job->end_fsync = true;
    return job_finalize(job, problem);
}

/* fio's operand is a job file, which must not be written over out of habit. */
static bool names_job_file(const char *operand)
{
    const char *ending = operand ? strrchr(operand, '.') : NULL;

    return ending && (strcasecmp(ending, ".fio") == 0 || strcasecmp(ending, ".job") == 0);
}

static int check_flags(struct parser *parser)
{
    struct command *command = parser->command;
    struct rank *rank = &command->rank;
    struct problem *problem = &parser->problem;

    if (command->merge && (parser->setting_count || parser->job_path || command->has_server ||
                           command->state_path || !command->operand_count))
        return REFUSE(problem, "--merge takes the reports to join, and no job; see --help");
    if (!command->merge && command->operand_count > 1)
        return REFUSE(problem, "one FILE only, but \"%.200s\" is a second; see --help",
                      command->operands[1]);
    if (!command->merge && names_job_file(command->operands[0]))
        return REFUSE(
            problem,
            "%.200s looks like a job file: use --job to run it, or --filename to use it for data",
            command->operands[0]);
    if (parser->needs_server && !command->has_server)
        return REFUSE(problem, "%s needs --server", parser->needs_server);
    if (parser->rank_shift && !rank->count)
        return REFUSE(problem,
                      "--rank_shift needs mpirun or srun; to check one rank's files, use --rank");
    rank->files = parser->rank_shift ? (rank->own + parser->rank_shift) % rank->count : rank->own;
    rank->present &= !command->merge;
    return 0;
}

static int make_jobs(struct parser *parser)
{
    struct jobfile *file = &parser->command->jobs;
    struct problem *problem = &parser->problem;

    if (parser->job_path) {
        int error = jobfile_load(file, parser->job_path, &parser->given, problem);
        if (error && problem->line)
            log_line("%s:%u: %s", parser->job_path, problem->line, problem->text);
        else if (error)
            log_line("job file %s: %s", parser->job_path, problem->text);
        if (error)
            return EXIT_USAGE;
    } else {
        file->jobs = malloc(sizeof *file->jobs);
        if (!file->jobs)
            return EXIT_IO_ERROR;
        file->jobs[file->count++] = job_defaults();
    }
    for (size_t i = 0; i < file->count; i++) {
        if (finalize_job(parser, &file->jobs[i]) == 0)
            continue;
        if (parser->job_path)
            log_line("%s: job %s: %s", parser->job_path, file->jobs[i].name, problem->text);
        else
            log_line("%s", problem->text);
        return EXIT_USAGE;
    }
    return COMMAND_READY;
}

int command_parse(struct command *command, int argc, char *argv[])
{
    struct parser parser = {command, .settings = calloc((size_t)argc, sizeof *parser.settings)};

    *command = (struct command){.server = {{.aname = "", .plain = true}, DEFAULT_TIMEOUT},
                                .rank = rank_from_environment()};
    int status = parser.settings ? read_flags(&parser, argc, argv) : EXIT_IO_ERROR;
    int error = status == COMMAND_READY ? check_flags(&parser) : 0;
    if (error) {
        log_line("%s", parser.problem.text);
        status = EXIT_USAGE;
    }
    if (status == COMMAND_READY && !command->merge)
        status = make_jobs(&parser);
    free(parser.settings);
    return status;
}

void command_free(struct command *command)
{
    jobfile_free(&command->jobs);
}
