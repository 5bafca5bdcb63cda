#include "server/config/options.h"

#include "common/abbreviation.h"
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"
#include "server/config/config_file.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_CONFIG = 256,
    OPTION_CHECK,
    OPTION_RELOAD,
    OPTION_UPGRADE,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_FIRST_SETTING,
};

static const struct option own_options[] = {
    {"config", required_argument, NULL, OPTION_CONFIG},
    {"check", no_argument, NULL, OPTION_CHECK},
    {"reload", required_argument, NULL, OPTION_RELOAD},
    {"upgrade", required_argument, NULL, OPTION_UPGRADE},
    {"help", no_argument, NULL, OPTION_HELP},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static const struct abbreviation abbreviations[] = {
    {"map", "map-owners"}, {"map-", "map-owners"}, {"max-r", "max-requests"}, {"r", "read-only"},
    {"re", "read-only"},   {"t", "trace"},         {"tr", "trace"},           {"tra", "trace"},
};

static void print_flag(const char *name, const char *argument, const char *help)
{
    char flag[64];

    snprintf(flag, sizeof flag, "--%s %s", name, argument ? argument : "");
    printf("  %-28s %s\n", flag, help);
}

static void print_help(void)
{
    puts("usage: ninepind [OPTIONS] [NAME=]DIR...\n"
         "Serves directories over 9P2000.L, in the foreground.\n");
    for (size_t i = 0; i < setting_count; i++)
        print_flag(setting_table[i].name, setting_table[i].argument, setting_table[i].help);
    print_flag("config", "FILE", "read settings and exports; SIGHUP rereads them");
    print_flag("check", NULL, "only check the settings");
    print_flag("reload", "PID", "have a running server reread its file, and wait");
    print_flag("upgrade", "PID", "have it hand over to the installed program, and wait");
    print_flag("help", NULL, "print this");
    print_flag("version", NULL, "print the version");
    puts("\nADDR is HOST:PORT, [V6]:PORT, a socket's path, unix:PATH, vsock:[CID:]PORT, fd:N or "
         "stdio.\n"
         "\nExamples:\n"
         "  ninepind ~/src                        share with this user's mounts and VMs\n"
         "  ninepind --map-owners root=./rootfs   let a guest chown and mknod, without root\n"
         "  ninepind --map-uid 1000:$(id -u) .    show your files as those of a guest's user 1000\n"
         "  ninepind --listen 192.168.122.1:564 --allow 192.168.122.0/24 --read-only /srv");
}

static int take_pid(pid_t *pid, const char *flag)
{
    uint64_t number = 0;

    if (value_parse_number(optarg, INT32_MAX, &number) != 0 || number == 0) {
        log_line("%s %s: expected the pid of a running ninepind", flag, optarg);
        return EXIT_USAGE;
    }
    *pid = (pid_t)number;
    return OPTIONS_PROCEED;
}

static int take_option(struct options *options, int option, char *argv[])
{
    if (option >= OPTION_FIRST_SETTING) {
        options->flags[options->flag_count++] =
            (struct flag){&setting_table[option - OPTION_FIRST_SETTING], optarg ? optarg : "yes"};
    } else if (option == OPTION_CONFIG) {
        options->config_path = optarg;
    } else if (option == OPTION_CHECK) {
        options->check = true;
    } else if (option == OPTION_RELOAD) {
        return take_pid(&options->to_reload, "--reload");
    } else if (option == OPTION_UPGRADE) {
        return take_pid(&options->to_upgrade, "--upgrade");
    } else if (option == OPTION_HELP || option == 'h') {
        print_help();
        return EXIT_SUCCESS;
    } else if (option == OPTION_VERSION) {
        puts("ninepind " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    } else {
        log_bad_option(option, argv);
        return EXIT_USAGE;
    }
    return OPTIONS_PROCEED;
}

int options_parse(struct options *options, int argc, char *argv[])
{
    struct option *known = calloc(
        setting_count + ARRAY_LENGTH(own_options) + ARRAY_LENGTH(abbreviations), sizeof *known);
    int status = OPTIONS_PROCEED;

    *options = (struct options){.flags = calloc((size_t)argc, sizeof *options->flags)};
    if (!known || !options->flags) {
        log_line("out of memory");
        free(known);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < setting_count; i++)
        known[i] = (struct option){setting_table[i].name,
                                   setting_table[i].argument ? required_argument : no_argument,
                                   NULL, OPTION_FIRST_SETTING + (int)i};
    memcpy(known + setting_count, own_options, sizeof own_options);
    abbreviations_append(known, abbreviations, ARRAY_LENGTH(abbreviations));
    while (status == OPTIONS_PROCEED) {
        int option = getopt_long(argc, argv, ":h", known, NULL);
        if (option == -1)
            break;
        status = take_option(options, option, argv);
    }
    free(known);
    options->operands = argv + optind;
    options->operand_count = (size_t)(argc - optind);
    bool describes_server =
        options->config_path || options->check || options->flag_count + options->operand_count > 0;
    int purposes = describes_server + (options->to_reload > 0) + (options->to_upgrade > 0);
    if (status == OPTIONS_PROCEED && purposes > 1) {
        log_line("--reload and --upgrade stand alone: the running server keeps its command line");
        return EXIT_USAGE;
    }
    return status;
}

void options_destroy(struct options *options)
{
    free(options->flags);
}

static int add_operand(struct settings *settings, const char *operand)
{
    size_t length = strcspn(operand, "=/"); /* ./a=b is a path */
    bool named = operand[length] == '=';
    char name[NAME_MAX + 1];

    snprintf(name, sizeof name, "%.*s", (int)length, operand);
    const char *problem =
        settings_add_export(settings, named ? name : NULL, named ? operand + length + 1 : operand);
    if (problem)
        log_line("%s: %s", operand, problem);
    return problem ? EXIT_USAGE : OPTIONS_PROCEED;
}

static int apply_flag(struct settings *settings, const struct flag *flag, struct privsep *privsep)
{
    for (size_t i = 0; i < (flag->setting->is_rule ? settings->export_count : 1); i++) {
        const char *problem =
            settings_apply(settings, &settings->exports[i], flag->setting, flag->value, privsep);
        if (problem) {
            log_line("--%s %s: %s", flag->setting->name, flag->value, problem);
            return EXIT_USAGE;
        }
    }
    return OPTIONS_PROCEED;
}

static int fill(struct settings *settings, const struct options *options, struct privsep *privsep)
{
    int status = OPTIONS_PROCEED;

    settings->config_path = options->config_path;
    for (size_t i = 0; status == OPTIONS_PROCEED && i < options->operand_count; i++)
        status = add_operand(settings, options->operands[i]);
    if (status != OPTIONS_PROCEED)
        return status;
    int error =
        options->config_path ? config_file_load(settings, privsep, options->config_text) : 0;
    if (error)
        return EXIT_FAILURE;
    for (size_t i = options->operand_count; i < settings->export_count; i++)
        settings->exports[i].may_be_missing = !options->check;
    if (settings->export_count == 0 && options->config_path) {
        log_line("%s names no export; add [export NAME] and path = DIR", options->config_path);
        return EXIT_FAILURE;
    }
    if (settings->export_count == 0) {
        log_line("name a directory to serve, as in: ninepind ~/share; see --help");
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < options->flag_count; i++) {
        if (strcmp(options->flags[i].setting->name, "listen") == 0)
            settings_forget_listeners(settings);
    }
    for (size_t i = 0; status == OPTIONS_PROCEED && i < options->flag_count; i++)
        status = apply_flag(settings, &options->flags[i], privsep);
    for (size_t i = 0; i < settings->export_count; i++)
        rules_complete(&settings->exports[i].rules);
    return status;
}

int options_load(const struct options *options, struct privsep *privsep, struct settings **settings)
{
    *settings = settings_new();
    if (!*settings) {
        log_line("out of memory");
        return EXIT_FAILURE;
    }
    int status = fill(*settings, options, privsep);
    if (status != OPTIONS_PROCEED) {
        settings_free(*settings);
        *settings = NULL;
    }
    return status;
}
