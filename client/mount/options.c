#include "client/mount/options.h"

#include "client/mount/libfuse.h"
#include "client/mount/ssh_options.h"
#include "common/base.h"
#include "common/busypoll.h"
#include "common/log.h"
#include "common/value.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mount.h>
#include <unistd.h>

#define SMALLEST_MSIZE (8 * KIB) /* a chain must hold a symbolic link's target */
#define LONGEST_TIMEOUT (UINT64_C(366) * 24 * 3600)

static const char help[] =
    "Usage: ninepin-mount [-f] [--trace] ADDR MOUNTPOINT [-o OPTIONS]\n"
    "Mount a directory of a 9P2000.L server through FUSE.\n"
    "\n"
    "ADDR is [USER@]HOST:[DIR] for ssh; or HOST:PORT, [V6]:PORT, a path or unix:PATH,\n"
    "vsock:CID:PORT, fd:N or exec:COMMAND.\n"
    "\n"
    "  -f, --foreground  stay in the foreground\n"
    "  -o OPTIONS        mount options, separated by commas\n"
    "  -p PORT           ssh's port\n"
    "  -F FILE           ssh's configuration file\n"
    "  -C                have ssh compress\n"
    "      --trace       print each message on standard error\n"
    "  -h, --help        show this help\n"
    "      --version     show the version\n"
    "\n"
    "Mount options:\n"
    "  aname=EXPORT               the export's name or path (default: the only one)\n"
    "  cache=auto|none|loose      keep until the server reports a change (default), keep\n"
    "                             nothing, or keep without asking\n"
    "  cache=fast                 as auto, but opens and changes do not wait for the server\n"
    "  reconnect_timeout=SECONDS  how long callers wait for a lost server (default 60)\n"
    "  noreconnect                fail for good when the connection ends\n"
    "  nonotify                   raise no inotify events for changes made elsewhere\n"
    "  allow_other                let other users in, each acting as itself\n"
    "  uid=N, gid=N               show every file as owned by these ids\n"
    "  noacl                      refuse ACLs, which makes ls -l faster\n"
    "  msize=SIZE                 the largest message, from 8K (default: 1M of data)\n"
    "  payload=auto|inline|separate  how bulk data is handed to the socket\n"
    "  busy_poll=MICROSECONDS     stay awake between quick requests; 0 for never (default 200)\n"
    "  nodialect                  speak plain 9P2000.L, even to ninepind\n"
    "  trace                      as --trace\n"
    "  remount                    change ro, noexec and the like of a mount that is there\n"
    "  ro, noexec, auto_unmount and the like, as in mount.fuse3(8)\n"
    "\n"
    "Mount options for ssh:\n"
    "  ssh_command=COMMAND        run this in place of ssh\n"
    "  server_command=COMMAND     run this there in place of ninepind\n"
    "  idmap=user|none            show the remote user's files as yours (default), or not\n"
    "  IdentityFile=FILE, ProxyJump=HOST and the like, as in ssh_config(5)\n"
    "\n"
    "Examples:\n"
    "  ninepin-mount user@host:src ~/src\n"
    "  ninepin-mount 127.0.0.1:5640 /mnt\n"
    "  ninepin-mount /run/ninepin.sock /mnt -o aname=home,allow_other\n"
    "  fusermount3 -u /mnt\n";

/* mount(8)'s words for the flags of mount(2). */
static const struct flag_word {
    const char *name;
    unsigned long flag;
    bool sets;
    bool libfuse_knows;
} flag_words[] = {
    {"ro", MS_RDONLY, true, true},
    {"rw", MS_RDONLY, false, true},
    {"nosuid", MS_NOSUID, true, true},
    {"suid", MS_NOSUID, false, true},
    {"nodev", MS_NODEV, true, true},
    {"dev", MS_NODEV, false, true},
    {"noexec", MS_NOEXEC, true, true},
    {"exec", MS_NOEXEC, false, true},
    {"noatime", MS_NOATIME, true, true},
    {"atime", MS_NOATIME, false, true},
    {"sync", MS_SYNCHRONOUS, true, true},
    {"async", MS_SYNCHRONOUS, false, true},
    {"dirsync", MS_DIRSYNC, true, true},
    {"nosymfollow", MS_NOSYMFOLLOW, true, false},
    {"symfollow", MS_NOSYMFOLLOW, false, false},
};

/* A name that ends in '=' or '-' stands for all that begin with it. */
static const char *const passed_to_fuse[] = {"fsname=",      "subtype=",   "auto_unmount",
                                             "context=",     "fscontext=", "defcontext=",
                                             "rootcontext=", NULL};
/* What mount(8) and fstab may pass along, and that means nothing here. Access times are the host's
 * business. A remount also gets back what the kernel lists for the mount. */
static const char *const ignored[] = {"defaults",   "_netdev",     "auto",          "noauto",
                                      "nofail",     "user",        "user=",         "users",
                                      "nouser",     "nousers",     "owner",         "noowner",
                                      "group",      "nogroup",     "comment=",      "x-",
                                      "X-",         "helper=",     "uhelper=",      "relatime",
                                      "norelatime", "strictatime", "nostrictatime", "diratime",
                                      "nodiratime", "lazytime",    "nolazytime",    "iversion",
                                      "noiversion", "mand",        "nomand",        "silent",
                                      "loud",       "seclabel",    "user_id=",      "group_id=",
                                      NULL};

static const struct flag_word *find_flag_word(const char *option)
{
    for (size_t i = 0; i < ARRAY_LENGTH(flag_words); i++) {
        if (strcmp(option, flag_words[i].name) == 0)
            return &flag_words[i];
    }
    return NULL;
}

static bool is_among(const char *option, const char *const names[])
{
    for (; *names; names++) {
        size_t length = strlen(*names);
        bool is_prefix = strchr("=-", (*names)[length - 1]);
        if (strncmp(option, *names, length + !is_prefix) == 0)
            return true;
    }
    return false;
}

/* The value, if `option` is NAME=VALUE. */
static const char *value_of(const char *option, const char *name)
{
    size_t length = strlen(name);

    return strncasecmp(option, name, length) == 0 && option[length] == '=' ? option + length + 1
                                                                           : NULL;
}

static bool parse_cache(const char *text, enum cache_mode *mode)
{
    static const char *const names[] = {[CACHE_AUTO] = "auto",
                                        [CACHE_NONE] = "none",
                                        [CACHE_LOOSE] = "loose",
                                        [CACHE_FAST] = "fast"};

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (strcasecmp(text, names[i]) == 0) {
            *mode = (enum cache_mode)i;
            return true;
        }
    }
    return false;
}

static bool parse_id(const char *text, uint32_t *id)
{
    uint64_t number = 0;
    int error = value_parse_number(text, SETTINGS_NO_ID - 1, &number);

    *id = (uint32_t)number;
    return !error;
}

/* Returns whether the option is one that has a value, and in `wanted` what a bad value should be.
 */
static bool take_value(struct options *options, const char *option, const char **wanted)
{
    const char *value;
    uint64_t number = 0;

    if ((value = value_of(option, "aname"))) {
        options->fs.session.aname = value;
    } else if ((value = value_of(option, "cache"))) {
        options->cache_was_named = true;
        if (!parse_cache(value, &options->fs.cache))
            *wanted = "fast, auto, none or loose";
    } else if ((value = value_of(option, "payload"))) {
        if (p9_payload_mode_parse(value, &options->fs.session.rpc.payload) != 0)
            *wanted = "auto, inline or separate";
    } else if ((value = value_of(option, "reconnect_timeout"))) {
        if (value_parse_number(value, LONGEST_TIMEOUT, &number) != 0)
            *wanted = "a whole number of seconds, up to a year";
        options->fs.reconnect_timeout = number * SECOND;
    } else if ((value = value_of(option, "busy_poll"))) {
        if (value_parse_number(value, BUSYPOLL_MAX_MICROSECONDS, &number) != 0)
            *wanted = "whole microseconds, from 0 to 10000";
        options->busy_poll = number * MICROSECOND;
    } else if ((value = value_of(option, "msize"))) {
        if (value_parse_size(value, &number) != 0 || number < SMALLEST_MSIZE)
            *wanted = "a size of 8K or more";
        options->fs.session.msize = (uint32_t)MIN(number, P9_MSIZE_MAX);
    } else if ((value = value_of(option, "uid"))) {
        if (!parse_id(value, &options->fs.uid))
            *wanted = "a number, such as `id -u` prints";
    } else if ((value = value_of(option, "gid"))) {
        if (!parse_id(value, &options->fs.gid))
            *wanted = "a number, such as `id -g` prints";
    }
    return value;
}

/* As take_value, for the options of an ssh address. */
static bool take_ssh_value(struct options *options, const char *option, const char **wanted)
{
    const char *value;

    if ((value = value_of(option, "ssh_command"))) {
        options->fs.session.ssh.command = value;
    } else if ((value = value_of(option, "server_command"))) {
        options->fs.session.ssh.server_command = value;
    } else if ((value = value_of(option, "idmap"))) {
        options->fs.maps_owner = strcasecmp(value, "user") == 0;
        if (!options->fs.maps_owner && strcasecmp(value, "none") != 0)
            *wanted = "user or none";
    } else {
        return false;
    }
    if (!*value && !*wanted)
        *wanted = "a command";
    options->ssh_only = option;
    return true;
}

static bool take_foreign_option(struct options *options, const char *option)
{
    const char *advice = ssh_option_sshfs_advice(option);

    if (advice) {
        log_line("mount option %s is sshfs's own: %s", option, advice);
    } else if (ssh_option_is_keyword(option)) {
        options->ssh_only = option;
        return ssh_option_add_keyword(&options->ssh_arguments, option);
    } else {
        log_line("unknown mount option %s; see --help", option);
    }
    return false;
}

static bool pass_to_fuse(struct options *options, const char *option)
{
    return fuse_opt_add_opt_escaped(&options->for_fuse, option) == 0;
}

static bool take_option(struct options *options, const char *option)
{
    const struct flag_word *word = find_flag_word(option);
    const char *wanted = NULL;

    if (word) {
        options->mount_flags = (options->mount_flags & ~word->flag) | (word->sets ? word->flag : 0);
        return !word->libfuse_knows || pass_to_fuse(options, option);
    }
    if (take_value(options, option, &wanted) || take_ssh_value(options, option, &wanted)) {
        if (wanted)
            log_line("bad mount option %s: the value must be %s", option, wanted);
        return !wanted;
    }
    if (strcasecmp(option, "trace") == 0) {
        options->fs.session.rpc.trace = true;
    } else if (strcasecmp(option, "noacl") == 0) {
        options->fs.acls = false;
    } else if (strcasecmp(option, "nodialect") == 0) {
        options->fs.session.plain = true;
    } else if (strcasecmp(option, "reconnect") == 0 || strcasecmp(option, "noreconnect") == 0) {
        options->fs.reconnect = strcasecmp(option, "reconnect") == 0;
    } else if (strcasecmp(option, "notify") == 0 || strcasecmp(option, "nonotify") == 0) {
        options->notify = strcasecmp(option, "notify") == 0;
    } else if (strcmp(option, "remount") == 0) {
        options->remount = true;
    } else if (strcmp(option, "default_permissions") == 0) {
        options->fs.kernel_checks = true;
    } else if (strcmp(option, "allow_other") == 0 || strcmp(option, "allow_root") == 0) {
        options->fs.shared = true;
        return pass_to_fuse(options, option);
    } else if (is_among(option, passed_to_fuse)) {
        return pass_to_fuse(options, option);
    } else if (!is_among(option, ignored)) {
        return take_foreign_option(options, option);
    }
    return true;
}

/* Splits `list` in place. A backslash makes the next character, such as a comma, ordinary. */
static bool take_options(struct options *options, char *list)
{
    while (*(list += strspn(list, ", "))) {
        char *option = list;
        char *end = list;
        for (; *list && *list != ','; list++) {
            list += list[0] == '\\' && list[1];
            *end++ = *list;
        }
        list += *list == ',';
        *end = '\0';
        if (!take_option(options, option))
            return false;
    }
    return true;
}

static bool take_ssh_flag(struct options *options, char letter)
{
    uint64_t port;

    if (letter == 'p' && (value_parse_number(optarg, UINT16_MAX, &port) != 0 || port == 0)) {
        log_line("-p takes a port from 1 to 65535, not \"%s\"", optarg);
        return false;
    }
    options->ssh_only = "-p, -F or -C";
    return ssh_option_add_flag(&options->ssh_arguments, letter, letter == 'C' ? NULL : optarg);
}

static int take_flags(struct options *options, int argc, char *argv[])
{
    enum {
        TRACE = 256,
        SHOW_VERSION
    };
    static const struct option flags[] = {{"foreground", no_argument, NULL, 'f'},
                                          {"trace", no_argument, NULL, TRACE},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, SHOW_VERSION},
                                          {0}};

    for (int flag; (flag = getopt_long(argc, argv, ":fo:p:F:Ch", flags, NULL)) != -1;) {
        switch (flag) {
        case 'f':
            options->foreground = true;
            break;
        case TRACE:
            options->fs.session.rpc.trace = true;
            break;
        case 'o':
            if (!take_options(options, optarg))
                return EXIT_USAGE;
            break;
        case 'p':
        case 'F':
        case 'C':
            if (!take_ssh_flag(options, (char)flag))
                return EXIT_USAGE;
            break;
        case 'h':
            fputs(help, stdout);
            return EXIT_SUCCESS;
        case SHOW_VERSION:
            puts("ninepin-mount " PACKAGE_VERSION);
            return EXIT_SUCCESS;
        default:
            log_bad_option(flag, argv);
            return EXIT_USAGE;
        }
    }
    return OPTIONS_PROCEED;
}

static bool take_address(struct options *options)
{
    struct address *address = &options->fs.session.address;
    const char *problem;
    char directory[PATH_MAX];
    struct address absolute;

    if (address_parse(address, options->fs.source, ADDRESS_TO_DIAL, &problem) != 0) {
        log_line("bad address \"%s\": %s", options->fs.source, problem);
        return false;
    }
    if (options->ssh_only && address->kind != ADDRESS_SSH) {
        log_line("%s is only for an ssh address, [USER@]HOST:[DIR], which \"%s\" is not",
                 options->ssh_only, options->fs.source);
        return false;
    }
    /* In the background the daemon leaves its directory, yet must find the socket again. */
    if (address->kind != ADDRESS_UNIX || address->target[0] == '/' || options->foreground ||
        !getcwd(directory, sizeof directory))
        return true;
    if (asprintf(&options->absolute_address, "unix:%s/%s", directory, address->target) < 0)
        options->absolute_address = NULL;
    else if (address_parse(&absolute, options->absolute_address, ADDRESS_TO_DIAL, &problem) == 0)
        *address = absolute;
    return true;
}

static const char *describe_operands(int count)
{
    if (count > 2)
        return "too many operands";
    return count == 1 ? "no mount point given" : "no address given";
}

int options_parse(struct options *options, int argc, char *argv[])
{
    *options = (struct options){.fs = {.session.aname = "",
                                       .reconnect = true,
                                       .reconnect_timeout = 60 * SECOND,
                                       .uid = SETTINGS_NO_ID,
                                       .gid = SETTINGS_NO_ID,
                                       .maps_owner = true,
                                       .acls = true,
                                       .reads_ahead = true},
                                .notify = true,
                                .mount_flags = MS_NOSUID | MS_NODEV,
                                .busy_poll = BUSYPOLL_DEFAULT_MICROSECONDS * MICROSECOND};
    int status = take_flags(options, argc, argv);
    if (status != OPTIONS_PROCEED)
        return status;
    if (argc - optind != 2) {
        log_line("%s; usage: ninepin-mount [-f] ADDR MOUNTPOINT [-o OPTIONS]",
                 describe_operands(argc - optind));
        return EXIT_USAGE;
    }
    options->fs.source = argv[optind];
    options->mountpoint = argv[optind + 1];
    /* cache=fast must be told which changes are its own. */
    if (!options->notify && options->fs.cache != CACHE_FAST)
        options->fs.session.declined_features = P9_FEATURE_EVENTS;
    options->fs.session.ssh.arguments = options->ssh_arguments;
    if (!take_address(options))
        return EXIT_USAGE;
    /* A server may leave permission checks to its client, so the kernel makes them. If root is the
     * only user it would pass them all, and leaving them out saves their GETATTRs. Over ssh the
     * server runs as the remote user, whose other groups the kernel here does not know. */
    bool is_ssh = options->fs.session.address.kind == ADDRESS_SSH;
    options->fs.kernel_checks |= options->fs.shared || (geteuid() != 0 && !is_ssh);
    return OPTIONS_PROCEED;
}

void options_free(struct options *options)
{
    free(options->for_fuse);
    free(options->absolute_address);
    free(options->ssh_arguments);
}
