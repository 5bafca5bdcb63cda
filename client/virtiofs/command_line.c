#include "client/virtiofs/command_line.h"

#include "client/virtiofs/option_table.h"
#include "common/abbreviation.h"
#include "common/base.h"
#include "common/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: ninepin-virtiofsd --socket-path PATH --shared-dir DIR [OPTIONS]\n"
    "       ninepin-virtiofsd --socket-path PATH --server ADDR [--aname EXPORT] [OPTIONS]\n"
    "Give one virtual machine a directory over virtio-fs, as a vhost-user back end.\n"
    "\n"
    "  --socket-path PATH           the socket to make, for QEMU to connect to\n"
    "  --socket-group GROUP         let this group connect too\n"
    "  --fd N                       an inherited listening socket, in place of a path\n"
    "  --shared-dir DIR             serve this directory, through a private ninepind\n"
    "  --server ADDR                or serve what a 9P2000.L server exports\n"
    "  --aname EXPORT               that export's name or path (default: the only one)\n"
    "  --tag TAG                    the name that the guest mounts (" OPTIONS_DEFAULT_TAG ")\n"
    "  --cache auto|never|always    the guest keeps data while a file is unchanged (auto),\n"
    "                               keeps nothing, or keeps it without asking\n"
    "  --cache fast                 as auto, but opens and changes do not wait for the server\n"
    "  --readonly                   refuse every change\n"
    "  --map-owners                 keep owners, modes and devices in extended attributes\n"
    "  --map-uid GUEST:HOST[:N]     map N users; all others are nobody; repeats\n"
    "  --map-gid GUEST:HOST[:N]     the same for groups\n"
    "  --posix-acl                  let the guest use ACLs\n"
    "  --no-xattr                   refuse extended attributes\n"
    "  --no-posix-lock, --no-flock  keep such locks within the guest\n"
    "  --max-inodes N               files that the guest may know at one time (2097152)\n"
    "  --max-open-files N           files that it may have open (65536)\n"
    "  --reconnect-timeout SECONDS  how long requests wait for a lost server (60)\n"
    "  --busy-poll MICROSECONDS     stay awake between quick requests (0)\n"
    "  --no-sandbox                 do without Landlock and seccomp\n"
    "  --syslog                     once started, log to syslog\n"
    "  --trace                      log every 9P message\n"
    "  --print-capabilities         describe this back end in JSON\n"
    "  -h, --help                   show this help\n"
    "  -V, --version                show the version\n"
    "\n"
    "ADDR is HOST:PORT, [V6]:PORT, a path or unix:PATH, vsock:CID:PORT, fd:N or exec:COMMAND.\n"
    "The options that libvirt, Kata, Lima and podman give virtiofsd are in ninepin-virtiofsd(1).\n"
    "\n"
    "Examples:\n"
    "  ninepin-virtiofsd --socket-path /tmp/src.sock --shared-dir ~/src\n"
    "  ninepin-virtiofsd --socket-path /tmp/home.sock --server files:564 --aname home\n";

enum {
    OPTION_CAPABILITIES = 256,
    OPTION_FIRST_ENTRY,
};

static const struct option own_options[] = {
    {"print-capabilities", no_argument, NULL, OPTION_CAPABILITIES},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static const struct abbreviation abbreviations[] = {{"map", "map-owners"}, {"map-", "map-owners"}};

/* `prefix` and `name` are as the user typed them. */
static bool apply(struct options *options, const struct option_entry *entry, const char *prefix,
                  const char *name, const char *value)
{
    if (!entry->apply) {
        log_line("%s%s is not supported: %s", prefix, name, entry->refusal);
        return false;
    }
    const char *problem = entry->apply(options, entry, value);
    if (problem)
        log_line("%s%s=%s: %s", prefix, name, value, problem);
    return !problem;
}

/* After -o, names have underscores in place of dashes. */
static const struct option_entry *find_entry(const char *name)
{
    char dashed[64];

    snprintf(dashed, sizeof dashed, "%s", name);
    for (char *underscore; (underscore = strchr(dashed, '_'));)
        *underscore = '-';
    for (size_t i = 0; i < option_count; i++) {
        if (strcmp(dashed, option_table[i].name) == 0)
            return &option_table[i];
    }
    return NULL;
}

/* `item` is NAME or NAME=VALUE. */
static bool take_item(struct options *options, char *item)
{
    char *value = item;
    const char *name = strsep(&value, "=");
    const struct option_entry *entry = find_entry(name);

    if (!entry)
        log_line("unknown option -o %s; see --help, and double a comma in a value", name);
    else if (entry->has_arg == required_argument && !value)
        log_line("option -o %s needs a value; see --help", name);
    else if (entry->has_arg == no_argument && value)
        log_line("option -o %s takes no value; see --help", name);
    else
        return apply(options, entry, "-o ", name, value);
    return false;
}

/* Splits the value of -o in place. Two commas stand for one, which is how libvirt writes them. */
static bool take_list(struct options *options, char *list)
{
    while (*list) {
        char *item = list;
        char *end = list;
        while (*list && (list[0] != ',' || list[1] == ',')) {
            *end++ = *list;
            list += *list == ',' ? 2 : 1;
        }
        if (*list == ',')
            list++;
        *end = '\0';
        if (*item && !take_item(options, item))
            return false;
    }
    return true;
}

static int take_option(struct options *options, int option, char *argv[])
{
    if (option >= OPTION_FIRST_ENTRY) {
        const struct option_entry *entry = &option_table[option - OPTION_FIRST_ENTRY];
        return apply(options, entry, "--", entry->name, optarg) ? OPTIONS_PROCEED : EXIT_USAGE;
    }
    switch (option) {
    case 'o':
        return take_list(options, optarg) ? OPTIONS_PROCEED : EXIT_USAGE;
    case 'd':
        options->device.session.rpc.trace = true;
        return OPTIONS_PROCEED;
    case 'f': /* the foreground, where it always stays */
        return OPTIONS_PROCEED;
    case 'h':
        fputs(help, stdout);
        return EXIT_SUCCESS;
    case 'V':
        puts("ninepin-virtiofsd " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    case OPTION_CAPABILITIES:
        puts("{\"type\": \"fs\", \"features\": [\"separate-options\"]}");
        return EXIT_SUCCESS;
    default:
        log_bad_option(option, argv);
        return EXIT_USAGE;
    }
}

static int take_options(struct options *options, int argc, char *argv[])
{
    struct option *known = calloc(
        option_count + ARRAY_LENGTH(own_options) + ARRAY_LENGTH(abbreviations), sizeof *known);
    int status = OPTIONS_PROCEED;

    if (!known) {
        log_line("out of memory");
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < option_count; i++)
        known[i] = (struct option){option_table[i].name, option_table[i].has_arg, NULL,
                                   OPTION_FIRST_ENTRY + (int)i};
    memcpy(known + option_count, own_options, sizeof own_options);
    abbreviations_append(known, abbreviations, ARRAY_LENGTH(abbreviations));
    while (status == OPTIONS_PROCEED) {
        int option = getopt_long(argc, argv, ":o:dfhV", known, NULL);
        if (option == -1)
            break;
        status = take_option(options, option, argv);
    }
    free(known);
    return status;
}

/* Returns NULL, or what is missing or does not go together. */
static const char *find_conflict(const struct options *options)
{
    if (!options->socket_path && options->listener < 0)
        return "name the socket to make, with --socket-path PATH; see --help";
    if (options->socket_path && options->listener >= 0)
        return "give --socket-path or --fd, not both";
    if (!options->socket_path && options->socket_group != OPTIONS_NO_GROUP)
        return "--socket-group needs --socket-path; whoever made the socket of --fd sets its group";
    if (!options->shared_dir && !options->server)
        return "say what to serve, with --shared-dir DIR or --server ADDR; see --help";
    if (options->shared_dir && options->server)
        return "give --shared-dir or --server, not both";
    if (options->shared_dir && options->device.session.aname)
        return "--aname needs --server; with --shared-dir, name the directory itself";
    if (options->server && options->map_owners)
        return "--map-owners needs --shared-dir; with --server, give it to that ninepind";
    if (options->server && options->map_flag_count > 0)
        return "id maps need --shared-dir; with --server, give them to that ninepind";
    if (options->device.posix_acl && !options->device.xattrs)
        return "--posix-acl needs extended attributes, which --no-xattr turns off";
    return NULL;
}

static bool describe_server(struct options *options)
{
    struct device_settings *device = &options->device;
    const char *problem;

    if (!device->session.aname)
        device->session.aname = "";
    if (options->shared_dir) {
        device->source = options->shared_dir;
        device->server_is_private = true;
        device->session.address =
            (struct address){.kind = ADDRESS_UNIX, .text = "the private ninepind", .fd = -1};
        return true;
    }
    device->source = options->server;
    if (address_parse(&device->session.address, options->server, ADDRESS_TO_DIAL, &problem) == 0)
        return true;
    log_line("--server=%s: %s", options->server, problem);
    return false;
}

int command_line_parse(struct options *options, int argc, char *argv[])
{
    *options = (struct options){.device = {.reconnect_timeout = 60 * SECOND,
                                           .cache = CACHE_AUTO,
                                           .xattrs = true,
                                           .posix_locks = true,
                                           .flocks = true,
                                           .max_inodes = DEVICE_DEFAULT_MAX_INODES,
                                           .max_open_files = DEVICE_DEFAULT_MAX_OPEN_FILES},
                                .listener = -1,
                                .socket_group = OPTIONS_NO_GROUP,
                                .landlock = true,
                                .seccomp = true};
    int status = take_options(options, argc, argv);
    if (status != OPTIONS_PROCEED)
        return status;
    if (optind < argc) {
        log_line("unexpected operand %s; a directory goes after --shared-dir", argv[optind]);
        return EXIT_USAGE;
    }
    const char *conflict = find_conflict(options);
    if (conflict) {
        log_line("%s", conflict);
        return EXIT_USAGE;
    }
    return describe_server(options) ? OPTIONS_PROCEED : EXIT_USAGE;
}
