#include "client/verify/config/command.h"

#include "client/verify/base/units.h"
#include "client/verify/config/help.h"
#include "client/verify/config/job_list.h"
#include "client/verify/config/job_option.h"
#include "client/verify/config/spelling.h"
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT (60 * SECOND)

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
    SECTION,
    IGNORED,
    FIO,
    PARSE_ONLY,
    MERGE,
    SHOW_HELP,
    SHOW_VERSION,
    JOB_OPTION, /* plus its index */
};

static const struct option flags[] = {
    {"server", required_argument, NULL, SERVER},
    {"aname", required_argument, NULL, ANAME},
    {"payload", required_argument, NULL, PAYLOAD},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"job", required_argument, NULL, JOB},
    {"section", required_argument, NULL, SECTION},
    {"state", required_argument, NULL, STATE},
    {"rank", required_argument, NULL, RANK},
    {"rank_shift", required_argument, NULL, RANK_SHIFT},
    {"output", required_argument, NULL, OUTPUT},
    {"output_format", required_argument, NULL, OUTPUT_FORMAT},
    {"status_interval", required_argument, NULL, STATUS_INTERVAL},
    {"plot", required_argument, NULL, PLOT},
    {"fio", no_argument, NULL, FIO},
    {"parse_only", no_argument, NULL, PARSE_ONLY},
    {"merge", no_argument, NULL, MERGE},
    {"help", no_argument, NULL, SHOW_HELP},
    {"version", no_argument, NULL, SHOW_VERSION},
    /* These tune fio's own progress line and memory. */
    {"eta", required_argument, NULL, IGNORED},
    {"eta_interval", required_argument, NULL, IGNORED},
    {"eta_newline", required_argument, NULL, IGNORED},
    {"alloc_size", required_argument, NULL, IGNORED},
    {"max_jobs", required_argument, NULL, IGNORED},
};

struct parser {
    struct command *command;
    struct job_request request;
    struct job given; /* a job with only the options of the command line */
    bool has_aname, has_timeout;
    uint64_t rank_shift;
    bool parse_only;
    struct problem problem;
};

static void spell_all(struct spellings *spellings, bool fio, char *const argv[])
{
    const char *name;
    bool needs_value;

    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++) {
        /* fio's --timeout is the job option, another name for runtime. */
        if (!fio || flags[i].val != TIMEOUT)
            spelling_add(spellings, flags[i].name, flags[i].has_arg, flags[i].val);
    }
    for (size_t i = 0; (name = job_option_name(i, &needs_value)); i++)
        spelling_add(spellings, name, needs_value ? required_argument : optional_argument,
                     JOB_OPTION + (int)i);
    if (!fio)
        spelling_add_abbreviations(spellings, argv);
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
        parser->has_aname = true;
        server->session.aname = value;
        return 0;
    case PAYLOAD:
        if (p9_payload_mode_parse(value, &server->session.rpc.payload) != 0)
            return REFUSE(&parser->problem, "--payload %.80s: choose auto, inline or separate",
                          value);
        return 0;
    default:
        parser->has_timeout = true;
        if (units_parse_time(value, &server->timeout) != 0)
            return REFUSE(&parser->problem, "--timeout %.80s: expected a time such as 30s", value);
        return 0;
    }
}

static int take_output_flag(struct parser *parser, int flag, const char *value)
{
    struct command *command = parser->command;

    switch (flag) {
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
    default:
        command->plot_path = value;
        return 0;
    }
}

static int take_flag(struct parser *parser, int flag, const char *value)
{
    struct command *command = parser->command;
    struct job_request *request = &parser->request;

    switch (flag) {
    case JOB:
        if (request->path_count > 0 && !request->fio)
            return REFUSE(&parser->problem, "--job takes one file, which may hold many jobs");
        request->paths[request->path_count++] = value;
        return 0;
    case SECTION:
        request->sections[request->section_count++] = value;
        return 0;
    case PARSE_ONLY:
        parser->parse_only = true;
        return 0;
    case FIO: /* has_fio_flag has seen it */
    case IGNORED:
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
    case OUTPUT_FORMAT:
    case STATUS_INTERVAL:
    case PLOT:
        return take_output_flag(parser, flag, value);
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
    struct job_request *request = &parser->request;
    struct job_setting setting = {job_option_name((size_t)(flag - JOB_OPTION), &needs_value),
                                  optarg};
    const char *next = argv[optind];

    if (!request->fio && strcmp(setting.name, "name") == 0 &&
        job_option_given(&parser->given, "name"))
        return REFUSE(&parser->problem, "a second --name starts no second job here: put the jobs "
                                        "in a file and use --job, or add --fio");
    /* "--direct 0" means what it says, and not a file named 0. */
    if (!setting.value && next && (strcmp(next, "0") == 0 || strcmp(next, "1") == 0))
        setting.value = argv[optind++];
    request->settings[request->setting_count++] = setting;
    return job_option_set(&parser->given, setting.name, setting.value, &parser->problem);
}

/* It changes how the other words are read, so it is looked for first. */
static bool has_fio_flag(char *const argv[])
{
    for (argv++; *argv && strcmp(*argv, "--") != 0; argv++) {
        if (strcmp(*argv, "--fio") == 0)
            return true;
    }
    return false;
}

/* fio also takes long options with one dash, and vendors publish lines that rely on it. */
static int next_flag(bool fio, int argc, char *argv[], const struct spellings *spellings)
{
    if (fio)
        return getopt_long_only(argc, argv, ":", spellings->options, NULL);
    return getopt_long(argc, argv, ":h", spellings->options, NULL);
}

static int read_flags(struct parser *parser, int argc, char *argv[])
{
    struct spellings spellings = {0};
    bool fio = parser->request.fio;

    spell_all(&spellings, fio, argv);
    for (int flag; (flag = next_flag(fio, argc, argv, &spellings)) != -1;) {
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

static int check_flags(struct parser *parser)
{
    struct command *command = parser->command;
    const struct job_request *request = &parser->request;
    struct rank *rank = &command->rank;
    struct problem *problem = &parser->problem;

    if (command->merge && (request->setting_count || request->path_count || command->has_server ||
                           command->state_path || !command->operand_count))
        return REFUSE(problem, "--merge takes the reports to join, and no job; see --help");
    if (!command->merge && !request->fio && command->operand_count > 1)
        return REFUSE(problem, "one FILE only, but \"%.200s\" is a second; see --help",
                      command->operands[1]);
    if (parser->has_aname && !command->has_server)
        return REFUSE(problem, "--aname needs --server");
    if (parser->rank_shift && !rank->count)
        return REFUSE(problem,
                      "--rank_shift needs mpirun or srun; to check one rank's files, use --rank");
    rank->files = parser->rank_shift ? (rank->own + parser->rank_shift) % rank->count : rank->own;
    rank->present &= !command->merge;
    return 0;
}

static int make_jobs(struct parser *parser)
{
    struct command *command = parser->command;
    struct job_request *request = &parser->request;

    for (size_t i = 0; request->fio && i < command->operand_count; i++)
        request->paths[request->path_count++] = command->operands[i];
    request->operand = request->fio ? NULL : command->operands[0];
    request->has_server = command->has_server;
    request->has_state = command->state_path != NULL;
    request->shifts_rank = parser->rank_shift > 0;
    if (job_list_make(&command->jobs, request) != 0)
        return EXIT_USAGE;
    if (parser->has_timeout && !command->has_server &&
        command->jobs.jobs[0].workload != JOB_COHERENCE) {
        log_line("--timeout needs --server");
        return EXIT_USAGE;
    }
    return parser->parse_only ? EXIT_SUCCESS : COMMAND_READY;
}

int command_parse(struct command *command, int argc, char *argv[])
{
    struct parser parser = {command, .request.fio = has_fio_flag(argv)};
    struct job_request *request = &parser.request;
    int status = EXIT_IO_ERROR;

    *command = (struct command){.server = {{.aname = "", .plain = true}, DEFAULT_TIMEOUT},
                                .rank = rank_from_environment()};
    request->settings = calloc((size_t)argc, sizeof *request->settings);
    request->paths = calloc((size_t)argc, sizeof *request->paths);
    request->sections = calloc((size_t)argc, sizeof *request->sections);
    if (request->settings && request->paths && request->sections)
        status = read_flags(&parser, argc, argv);
    if (status == COMMAND_READY && check_flags(&parser) != 0) {
        log_line("%s", parser.problem.text);
        status = EXIT_USAGE;
    }
    if (status == COMMAND_READY && !command->merge)
        status = make_jobs(&parser);
    free(request->settings);
    free(request->paths);
    free(request->sections);
    return status;
}

void command_free(struct command *command)
{
    jobfile_free(&command->jobs);
}
