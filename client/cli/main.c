/* The command line of ninepin: parses it, connects, and runs the command from the table below. */
#include "client/cli/admin.h"
#include "client/cli/copy/get.h"
#include "client/cli/copy/put.h"
#include "client/cli/kmount.h"
#include "client/cli/show.h"
#include "client/cli/top/top.h"
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT = 60,
    MAX_SECONDS = 86400,
};

static const char usage[] =
    "Usage: ninepin ls [-l] ADDR [PATH...]\n"
    "       ninepin stat ADDR PATH...\n"
    "       ninepin cat ADDR PATH...\n"
    "       ninepin get [-r] [--sync] ADDR PATH... [LOCAL]\n"
    "       ninepin put [-r] [--sync] ADDR LOCAL... [PATH]\n"
    "       ninepin top [--once | --json | --prometheus | --interval SECONDS] ADDR\n"
    "       ninepin exports [-l] ADDR\n"
    "       ninepin disconnect ADDR ID\n"
    "       ninepin kmount ADDR MOUNTPOINT [-o OPTIONS]\n"
    "Works on any 9P2000.L server without a mount, or mounts with the kernel's own client\n"
    "(kmount). A PATH starts at the export's root. Of a ninepind, top shows the clients and their\n"
    "IDs, exports lists what you may mount, and disconnect ends one client.\n"
    "\n"
    "ADDR is [USER@]HOST:[DIR] for ssh; or HOST:PORT, [V6]:PORT, a socket's path,\n"
    "vsock:[CID:]PORT, fd:N or exec:COMMAND. $NINEPIN_SSH_COMMAND takes the place of ssh.\n"
    "\n"
    "  --aname EXPORT      the export's name or path, if the server has several\n"
    "  -p PORT             ssh's port\n"
    "  --timeout SECONDS   give up on a silent server (60; 0 never does)\n"
    "  --payload MODE      auto, inline or separate: how data reaches the socket\n"
    "  --trace             print each message on standard error\n"
    "  -l                  ls: with mode, links, owner, size and time; exports: with ro or rw\n"
    "  -r                  get, put: copy directories, and symbolic links as links\n"
    "  --sync              get, put: flush each file to storage before it gets its name\n"
    "  --once              top: print one table, averaged since the start\n"
    "  --json              top: print the counters as JSON\n"
    "  --prometheus        top: print the counters for node_exporter\n"
    "  --interval SECONDS  top: time between updates (1)\n"
    "  -o OPTIONS          kmount: for the kernel, such as cache=none or ro\n"
    "  -h, --help          print this help\n"
    "  --version           print the version\n"
    "\n"
    "Examples:\n"
    "  ninepin ls -l 127.0.0.1:5640\n"
    "  ninepin put -r 127.0.0.1:5640 photos backup/\n"
    "  ninepin get -r user@host:/srv logs\n"
    "  ninepin top 127.0.0.1:5640\n"
    "  ninepin kmount vsock:5640 /mnt -o cache=none\n";

/* Each long option has a letter for use in the table of commands, but getopt_long does not accept
 * it as a short option. */
static const struct option options[] = {
    {"aname", required_argument, NULL, 'A'},    {"timeout", required_argument, NULL, 'T'},
    {"payload", required_argument, NULL, 'P'},  {"trace", no_argument, NULL, 'X'},
    {"sync", no_argument, NULL, 'S'},           {"once", no_argument, NULL, '1'},
    {"json", no_argument, NULL, 'J'},           {"prometheus", no_argument, NULL, 'M'},
    {"interval", required_argument, NULL, 'I'}, {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},        {0},
};

struct command {
    const char *name;
    int (*run)(struct remote *remote, const struct arguments *arguments); /* NULL for kmount */
    const char *letters; /* of the options that it takes */
    const char *needs;   /* what must follow the address, or NULL */
    size_t most_operands;
    bool catches_signals;
};

static const struct command commands[] = {
    {"ls", command_ls, "ATPXl", NULL, SIZE_MAX, false},
    {"stat", command_stat, "ATPX", "a path", SIZE_MAX, false},
    {"cat", command_cat, "ATPX", "a path", SIZE_MAX, false},
    {"get", command_get, "ATPXrS", "a path", SIZE_MAX, true},
    {"put", command_put, "ATPXrS", "a local file", SIZE_MAX, true},
    {"top", command_top, "TPX1JMI", NULL, 0, true},
    {"exports", command_exports, "TPXl", NULL, 0, false},
    {"disconnect", command_disconnect, "TPX", "a client's ID from ninepin top", 1, false},
    {"kmount", NULL, "AXo", "a mount point", 1, false},
};

struct parser {
    struct arguments arguments;
    size_t mount_option_count;
    char seen[16]; /* the letters of the options given */
    char ssh_arguments[sizeof " -p 65535"];
};

static bool parse_seconds(const char *name, uint64_t least, uint64_t *seconds)
{
    if (value_parse_number(optarg, MAX_SECONDS, seconds) == 0 && *seconds >= least)
        return true;
    log_line("%s takes whole seconds from %d to %d, not \"%s\"", name, (int)least, MAX_SECONDS,
             optarg);
    return false;
}

static bool set_ssh_port(struct parser *parser)
{
    uint64_t port;

    if (value_parse_number(optarg, UINT16_MAX, &port) != 0 || port == 0) {
        log_line("-p takes ssh's port, from 1 to 65535, not \"%s\"", optarg);
        return false;
    }
    snprintf(parser->ssh_arguments, sizeof parser->ssh_arguments, " -p %u", (uint16_t)port);
    parser->arguments.session.ssh.arguments = parser->ssh_arguments;
    return true;
}

static bool set_format(struct arguments *arguments, enum top_format format)
{
    /* --json and --prometheus print once anyway, so --once goes with either. */
    if (format != TOP_ONCE && arguments->format > TOP_ONCE && arguments->format != format) {
        log_line("choose one of --json and --prometheus");
        return false;
    }
    arguments->format = MAX(arguments->format, format);
    return true;
}

static bool take_option(struct parser *parser, int letter)
{
    struct arguments *arguments = &parser->arguments;

    /* Every command takes it. */
    if (letter == 'p')
        return set_ssh_port(parser);
    if (!strchr(parser->seen, letter))
        parser->seen[strlen(parser->seen)] = (char)letter;
    arguments->long_listing |= letter == 'l';
    arguments->recursive |= letter == 'r';
    arguments->sync |= letter == 'S';
    arguments->session.rpc.trace |= letter == 'X';
    switch (letter) {
    case 'A':
        arguments->session.aname = optarg;
        return true;
    case 'o':
        arguments->mount_options[parser->mount_option_count++] = optarg;
        return true;
    case 'T':
        return parse_seconds("--timeout", 0, &arguments->timeout);
    case 'I':
        return parse_seconds("--interval", 1, &arguments->interval);
    case '1':
        return set_format(arguments, TOP_ONCE);
    case 'J':
        return set_format(arguments, TOP_JSON);
    case 'M':
        return set_format(arguments, TOP_PROMETHEUS);
    case 'P':
        if (p9_payload_mode_parse(optarg, &arguments->session.rpc.payload) == 0)
            return true;
        log_line("--payload takes auto, inline or separate, not \"%s\"", optarg);
        return false;
    default:
        return true;
    }
}

static bool check_options(const struct command *command, const char *seen)
{
    char stray = seen[strspn(seen, command->letters)];
    const struct option *option = options;

    while (option->name && option->val != stray)
        option++;
    if (option->name)
        log_line("%s has no option --%s; see --help", command->name, option->name);
    else if (stray)
        log_line("%s has no option -%c; see --help", command->name, stray);
    return !stray;
}

/* Takes the words that are no options. Returns NULL if they are wrong. */
static const struct command *take_words(struct parser *parser, char **words, size_t count)
{
    struct arguments *arguments = &parser->arguments;
    const struct command *command = NULL;
    const char *problem;

    for (size_t i = 0; i < ARRAY_LENGTH(commands) && count > 0; i++) {
        if (strcmp(words[0], commands[i].name) == 0)
            command = &commands[i];
    }
    if (count == 0) {
        log_line("name a command: ls, stat, cat, get, put, top, exports, disconnect or kmount; "
                 "see --help");
    } else if (!command) {
        log_line("unknown command \"%s\"; see --help", words[0]);
    } else if (count == 1) {
        log_line("%s needs the server's address, such as 127.0.0.1:5640", command->name);
    } else if (address_parse(&arguments->session.address, words[1], ADDRESS_TO_DIAL, &problem)) {
        log_line("bad address \"%s\": %s", words[1], problem);
    } else if (*parser->ssh_arguments && arguments->session.address.kind != ADDRESS_SSH) {
        log_line("-p is only for an ssh address, [USER@]HOST:[DIR], which \"%s\" is not", words[1]);
    } else if (count == 2 && command->needs) {
        log_line("%s needs %s after the address; see --help", command->name, command->needs);
    } else if (count - 2 > command->most_operands) {
        log_line("%s has no use for \"%s\"; see --help", command->name, words[count - 1]);
    } else if (command->run == command_disconnect &&
               value_parse_number(words[2], UINT64_MAX, &arguments->client_id) != 0) {
        log_line("disconnect takes a number from the ID column of ninepin top, not \"%s\"",
                 words[2]);
    } else if (check_options(command, parser->seen)) {
        arguments->operands = words + 2;
        arguments->operand_count = count - 2;
        return command;
    }
    return NULL;
}

static int run(const struct command *command, struct arguments *arguments)
{
    struct remote remote;
    int status = EXIT_FAILURE;

    if (!command->run)
        return command_kmount(arguments);
    /* A command without --aname needs no export, and does not attach. */
    if (!strchr(command->letters, 'A'))
        arguments->session.aname = NULL;
    /* RLIMIT_FSIZE then gives EFBIG, an error like a full disk, after which get cleans up. */
    signal(SIGXFSZ, SIG_IGN);
    tzset();
    int error = remote_open(&remote, &arguments->session, arguments->timeout);
    if (!error && command->catches_signals)
        error = remote_catch_signals(&remote);
    if (!error)
        status = command->run(&remote, arguments);
    remote_close(&remote);
    /* Dying of the signal tells a calling shell to stop too. */
    if (remote.signal)
        raise(remote.signal);
    return status;
}

static int parse_and_run(struct parser *parser, int argc, char **argv)
{
    for (int letter; (letter = getopt_long(argc, argv, ":hlro:p:", options, NULL)) != -1;) {
        if (letter == 'h' || letter == 'V') {
            fputs(letter == 'h' ? usage : "ninepin " PACKAGE_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (letter == '?' || letter == ':') {
            log_bad_option(letter, argv);
            return EXIT_USAGE;
        }
        if (!take_option(parser, letter))
            return EXIT_USAGE;
    }
    const struct command *command = take_words(parser, argv + optind, (size_t)(argc - optind));
    return command ? run(command, &parser->arguments) : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct parser parser = {.arguments = {
                                .session.aname = "",
                                .timeout = DEFAULT_TIMEOUT,
                                .interval = 1,
                                .mount_options = calloc((size_t)argc + 1, sizeof(char *)),
                            }};

    if (!parser.arguments.mount_options) {
        log_line("%s", strerror(ENOMEM));
        return EXIT_FAILURE;
    }
    int status = parse_and_run(&parser, argc, argv);
    free(parser.arguments.mount_options);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_line("cannot write the output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
