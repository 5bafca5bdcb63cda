#include "client/virtiofs/option_table.h"

#include "common/base.h"
#include "common/busypoll.h"
#include "common/value.h"

#include <ctype.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_TIMEOUT (UINT64_C(366) * 24 * 3600)

static void *field_of(struct options *options, const struct option_entry *entry)
{
    return (char *)options + entry->field;
}

static bool is(const char *value, const char *word)
{
    return strcasecmp(value, word) == 0;
}

static const char *turn_on(struct options *options, const struct option_entry *entry,
                           const char *value)
{
    (void)value;
    *(bool *)field_of(options, entry) = true;
    return NULL;
}

static const char *turn_off(struct options *options, const struct option_entry *entry,
                            const char *value)
{
    (void)value;
    *(bool *)field_of(options, entry) = false;
    return NULL;
}

/* For an option that asks for what is always so. */
static const char *keep(struct options *options, const struct option_entry *entry,
                        const char *value)
{
    (void)options, (void)entry, (void)value;
    return NULL;
}

/* A second value is refused, since the user may have meant to get both. */
static const char *set_text_once(struct options *options, const struct option_entry *entry,
                                 const char *value)
{
    const char **field = field_of(options, entry);

    if (*field)
        return "it was given before; a daemon serves one directory on one socket";
    /* An empty aname means the server's only export. */
    if (!*value && field != &options->device.session.aname)
        return "the value is empty";
    *field = value;
    return NULL;
}

static const char *set_count(struct options *options, const struct option_entry *entry,
                             const char *value)
{
    uint64_t count;

    if (value_parse_number(value, INT32_MAX, &count) != 0 || count == 0)
        return "expected a whole number from 1 to 2147483647";
    *(uint32_t *)field_of(options, entry) = (uint32_t)count;
    return NULL;
}

static const char *set_listener(struct options *options, const struct option_entry *entry,
                                const char *value)
{
    uint64_t fd;

    (void)entry;
    if (value_parse_number(value, INT_MAX, &fd) != 0)
        return "expected the number of an open descriptor";
    options->listener = (int)fd;
    return NULL;
}

static const char *set_socket_group(struct options *options, const struct option_entry *entry,
                                    const char *value)
{
    const struct group *group = getgrnam(value);
    uint64_t number = 0;

    (void)entry;
    if (!group && value_parse_number(value, OPTIONS_NO_GROUP - 1, &number) != 0)
        return "there is no such group; give a name from getent group, or a number";
    options->socket_group = group ? group->gr_gid : (gid_t)number;
    return NULL;
}

static const char *set_tag(struct options *options, const struct option_entry *entry,
                           const char *value)
{
    (void)entry;
    options->device.tag = value;
    if (!*value || strlen(value) > DEVICE_TAG_SIZE || strchr(value, '\n'))
        return "a tag has 1 to 36 bytes, and no newline";
    return NULL;
}

static const char *set_cache(struct options *options, const struct option_entry *entry,
                             const char *value)
{
    (void)entry;
    if (is(value, "auto"))
        options->device.cache = CACHE_AUTO;
    else if (is(value, "never") || is(value, "none"))
        options->device.cache = CACHE_NONE;
    else if (is(value, "always"))
        options->device.cache = CACHE_LOOSE;
    else if (is(value, "fast"))
        options->device.cache = CACHE_FAST;
    else
        return "expected fast, auto, never or always";
    return NULL;
}

static const char *set_busy_poll(struct options *options, const struct option_entry *entry,
                                 const char *value)
{
    uint64_t microseconds;

    (void)entry;
    if (value_parse_number(value, BUSYPOLL_MAX_MICROSECONDS, &microseconds) != 0)
        return "expected whole microseconds, from 0 to 10000";
    options->device.busy_poll = microseconds * MICROSECOND;
    return NULL;
}

static const char *set_reconnect_timeout(struct options *options, const struct option_entry *entry,
                                         const char *value)
{
    uint64_t seconds;

    (void)entry;
    if (value_parse_number(value, LONGEST_TIMEOUT, &seconds) != 0)
        return "expected a whole number of seconds, up to a year";
    options->device.reconnect_timeout = seconds * SECOND;
    return NULL;
}

static const char *set_descriptor_limit(struct options *options, const struct option_entry *entry,
                                        const char *value)
{
    uint64_t limit;

    (void)entry;
    if (value_parse_number(value, INT32_MAX, &limit) != 0)
        return "expected a number of descriptors, or 0 to leave the limit as it is";
    options->descriptor_limit = (uint32_t)limit;
    return NULL;
}

static const char *leave_sandbox(struct options *options, const struct option_entry *entry,
                                 const char *value)
{
    (void)entry, (void)value;
    options->landlock = options->seccomp = false;
    return NULL;
}

/* virtiofsd's modes are two ways to hide the host's other files, which here is Landlock's job. */
static const char *set_sandbox(struct options *options, const struct option_entry *entry,
                               const char *value)
{
    (void)entry;
    options->landlock = is(value, "namespace") || is(value, "chroot");
    return options->landlock || is(value, "none") ? NULL : "expected namespace, chroot or none";
}

static const char *set_seccomp(struct options *options, const struct option_entry *entry,
                               const char *value)
{
    (void)entry;
    if (!is(value, "none"))
        return "a forbidden system call always fails with ENOSYS; leave this out, or say none";
    options->seccomp = false;
    return NULL;
}

static const char *set_log_level(struct options *options, const struct option_entry *entry,
                                 const char *value)
{
    bool verbose = is(value, "debug") || is(value, "trace");

    (void)entry;
    options->device.session.rpc.trace = verbose;
    options->quiet = is(value, "warn") || is(value, "error") || is(value, "err");
    if (!verbose && !options->quiet && !is(value, "info"))
        return "expected error, warn, info, debug or trace";
    return NULL;
}

/* The size is a maximum, and the device starts no worker threads, so it keeps within any. */
static const char *check_thread_pool_size(struct options *options, const struct option_entry *entry,
                                          const char *value)
{
    uint64_t size;

    (void)options, (void)entry;
    return value_parse_number(value, UINT32_MAX, &size) == 0 ? NULL : "expected a whole number";
}

/* "prefer" allows descriptors in place of file handles. */
static const char *check_file_handles(struct options *options, const struct option_entry *entry,
                                      const char *value)
{
    (void)options, (void)entry;
    if (is(value, "never") || is(value, "prefer"))
        return NULL;
    return "the server keeps descriptors, not file handles; say never or prefer";
}

/* `kind` is "map" or "translate", as ninepind's flag begins. */
static const char *pass_on_map(struct options *options, const struct option_entry *entry,
                               const char *kind, const char *value)
{
    bool is_for_users = field_of(options, entry) == &options->maps.uids;

    if (asprintf(&options->map_flags[options->map_flag_count], "--%s-%s=%s", kind,
                 is_for_users ? "uid" : "gid", value) < 0)
        return "out of memory";
    options->map_flag_count++;
    return NULL;
}

static const char *add_map(struct options *options, const struct option_entry *entry,
                           const char *value)
{
    const char *problem = id_map_add(field_of(options, entry), value);

    return problem ? problem : pass_on_map(options, entry, "map", value);
}

static const char *add_translation(struct options *options, const struct option_entry *entry,
                                   const char *value)
{
    const char *problem = id_map_add_translation(field_of(options, entry), value);

    return problem ? problem : pass_on_map(options, entry, "translate", value);
}

/* virtiofsd's :GUEST:HOST:COUNT:, in which any other sign may stand for all four colons. */
static const char *add_delimited_map(struct options *options, const struct option_entry *entry,
                                     const char *value)
{
    char guest[16], host[16], count[16], delimiters[4], plain[64];
    int length = 0;

    if (sscanf(value, "%c%15[0-9]%c%15[0-9]%c%15[0-9]%c%n", &delimiters[0], guest, &delimiters[1],
               host, &delimiters[2], count, &delimiters[3], &length) != 7 ||
        value[length] || isalnum((unsigned char)*value) ||
        memcmp(delimiters, delimiters + 1, sizeof delimiters - 1) != 0)
        return "expected :GUEST:HOST:COUNT:, in numbers, such as :1000:1001:1:";
    snprintf(plain, sizeof plain, "%s:%s:%s", guest, host, count);
    return add_map(options, entry, plain);
}

#define FIELD(member) offsetof(struct options, member)
#define SWITCH(name, apply, member)                                                                \
    {                                                                                              \
        name, no_argument, apply, FIELD(member), NULL                                              \
    }
#define VALUE(name, apply, member)                                                                 \
    {                                                                                              \
        name, required_argument, apply, FIELD(member), NULL                                        \
    }
#define SPECIAL(name, has_arg, apply)                                                              \
    {                                                                                              \
        name, has_arg, apply, 0, NULL                                                              \
    }
#define REFUSED(name, reason)                                                                      \
    {                                                                                              \
        name, optional_argument, NULL, 0, reason                                                   \
    }

#define NO_MIGRATION "the device's state cannot be migrated"
#define NO_READDIRPLUS_CHOICE                                                                      \
    "READDIRPLUS is offered if the guest caches and the server is ninepind"

const struct option_entry option_table[] = {
    VALUE("socket-path", set_text_once, socket_path),
    SPECIAL("socket-group", required_argument, set_socket_group),
    SPECIAL("fd", required_argument, set_listener),
    VALUE("shared-dir", set_text_once, shared_dir),
    VALUE("server", set_text_once, server),
    VALUE("aname", set_text_once, device.session.aname),
    SPECIAL("tag", required_argument, set_tag),
    SPECIAL("cache", required_argument, set_cache),
    SWITCH("readonly", turn_on, device.read_only),
    SWITCH("read-only", turn_on, device.read_only), /* as ninepind spells it */
    SWITCH("map-owners", turn_on, map_owners),
    VALUE("map-uid", add_map, maps.uids),
    VALUE("map-gid", add_map, maps.gids),
    SWITCH("posix-acl", turn_on, device.posix_acl),
    SWITCH("no-posix-acl", turn_off, device.posix_acl),
    SWITCH("xattr", turn_on, device.xattrs),
    SWITCH("no-xattr", turn_off, device.xattrs),
    SWITCH("flock", turn_on, device.flocks),
    SWITCH("no-flock", turn_off, device.flocks),
    SWITCH("posix-lock", turn_on, device.posix_locks),
    SWITCH("no-posix-lock", turn_off, device.posix_locks),
    VALUE("max-inodes", set_count, device.max_inodes),
    VALUE("max-open-files", set_count, device.max_open_files),
    SPECIAL("busy-poll", required_argument, set_busy_poll),
    SPECIAL("reconnect-timeout", required_argument, set_reconnect_timeout),
    SPECIAL("no-sandbox", no_argument, leave_sandbox),
    SWITCH("trace", turn_on, device.session.rpc.trace),
    SWITCH("syslog", turn_on, syslog),

    /* Only for those who call virtiofsd. */
    VALUE("source", set_text_once, shared_dir),
    VALUE("socket", set_text_once, socket_path),
    VALUE("uid-map", add_delimited_map, maps.uids),
    VALUE("gid-map", add_delimited_map, maps.gids),
    VALUE("translate-uid", add_translation, maps.uids),
    VALUE("translate-gid", add_translation, maps.gids),
    SWITCH("debug", turn_on, device.session.rpc.trace),
    SPECIAL("log-level", required_argument, set_log_level),
    SPECIAL("sandbox", required_argument, set_sandbox),
    SPECIAL("seccomp", required_argument, set_seccomp),
    SPECIAL("rlimit-nofile", required_argument, set_descriptor_limit),
    SPECIAL("thread-pool-size", required_argument, check_thread_pool_size),
    SPECIAL("inode-file-handles", required_argument, check_file_handles),
    SWITCH("announce-submounts", turn_on, device.announce_submounts),
    SWITCH("no-announce-submounts", turn_off, device.announce_submounts),
    SPECIAL("foreground", no_argument, keep),
    SPECIAL("allow-mmap", no_argument, keep),
    SPECIAL("killpriv-v2", no_argument, keep),
    SPECIAL("no-writeback", no_argument, keep),
    SPECIAL("no-security-label", no_argument, keep),

    REFUSED("migration-mode", NO_MIGRATION),
    REFUSED("migration-on-error", NO_MIGRATION),
    REFUSED("migration-verify-handles", NO_MIGRATION),
    REFUSED("migration-confirm-paths", NO_MIGRATION),
    REFUSED("readdirplus", NO_READDIRPLUS_CHOICE),
    REFUSED("no-readdirplus", NO_READDIRPLUS_CHOICE),
    REFUSED("dax", "the device has no DAX window"),
    REFUSED("writeback", "the guest's writeback cache would hide the host's changes of size"),
    REFUSED("timeout", "--cache sets how long the guest keeps names and attributes"),
    REFUSED("xattrmap", "extended attributes keep their names"),
    REFUSED("security-label", "new files cannot be given the guest's security label"),
    REFUSED("modcaps", "the capabilities are fixed; ninepin-security(7) lists them"),
    REFUSED("no-killpriv-v2", "FUSE_HANDLE_KILLPRIV_V2 is always offered"),
    REFUSED("allow-direct-io", "the guest's O_DIRECT skips its own cache, but never the host's"),
    REFUSED("preserve-noatime", "O_NOATIME is passed on, but dropped where the host refuses it"),
};
const size_t option_count = ARRAY_LENGTH(option_table);
