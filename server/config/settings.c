#include "server/config/settings.h"

#include "common/base.h"
#include "common/busypoll.h"
#include "common/value.h"

#include <stdlib.h>
#include <string.h>

#define OUT_OF_MEMORY "out of memory"

static const char *set_switch(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return value_parse_switch(value, field) == 0 ? NULL : "expected yes or no";
}

static const char *set_count(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    int error = value_parse_number(value, INT32_MAX, field);
    return !error && *(uint64_t *)field > 0 ? NULL : "expected a whole number from 1 to 2147483647";
}

static const char *set_seconds(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return value_parse_number(value, INT32_MAX, field) == 0 ? NULL : "expected whole seconds";
}

static const char *set_poll(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return value_parse_number(value, BUSYPOLL_MAX_MICROSECONDS, field) == 0
               ? NULL
               : "expected whole microseconds, from 0 to 10000";
}

static const char *set_size(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    int error = value_parse_size(value, field);
    return !error && *(uint64_t *)field > 0 ? NULL : "expected a size above 0, such as 64K or 256M";
}

static const char *set_rate(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return value_parse_size(value, field) == 0
               ? NULL
               : "expected bytes a second, such as 500K or 20M, without /s; 0 is no limit";
}

static const char *set_iops(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return value_parse_number(value, INT32_MAX, field) == 0
               ? NULL
               : "expected a whole number of operations a second, up to 2147483647; 0 is no limit";
}

static const char *set_payload(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return p9_payload_mode_parse(value, field) == 0 ? NULL : "expected auto, inline or separate";
}

/* If a bad value looks like a list, says so in place of what the parser made of it. */
static const char *explain_if_list(const char *value, const char *problem)
{
    return problem && strpbrk(value, ", ")
               ? "expected one value, without commas or spaces; repeat the setting for more"
               : problem;
}

static const char *add_allowance(void *field, const char *value, struct privsep *privsep)
{
    return explain_if_list(value, rules_add_allowance(field, value, privsep));
}

static const char *set_squash(void *field, const char *value, struct privsep *privsep)
{
    return rules_set_squash(field, value, privsep);
}

static const char *map_uids(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return explain_if_list(value, id_map_add(rules_own_uids(field), value));
}

static const char *map_gids(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return explain_if_list(value, id_map_add(rules_own_gids(field), value));
}

static const char *translate_uids(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return id_map_add_translation(rules_own_uids(field), value);
}

static const char *translate_gids(void *field, const char *value, struct privsep *privsep)
{
    (void)privsep;
    return id_map_add_translation(rules_own_gids(field), value);
}

static const char *add_listener(void *field, const char *value, struct privsep *privsep)
{
    struct settings *settings = field;
    struct address *grown =
        reallocarray(settings->listeners, settings->listener_count + 1, sizeof *grown);
    const char *problem = OUT_OF_MEMORY;

    (void)privsep;
    if (!grown)
        return problem;
    settings->listeners = grown;
    struct address *address = &grown[settings->listener_count];
    address->text = strdup(value);
    if (!address->text)
        return problem;
    settings->listener_count++;
    address_parse(address, address->text, ADDRESS_TO_LISTEN, &problem);
    return explain_if_list(value, problem);
}

#define SERVER(member) offsetof(struct settings, member)
#define RULE(member) offsetof(struct rules, member)

const struct setting setting_table[] = {
    {"listen", "ADDR", "where to listen; repeats (127.0.0.1:5640)", false, add_listener, 0},
    {"allow", "PEER", "trust a CIDR network, uid:USER or vsock:CID; repeats", true, add_allowance,
     0},
    {"read-only", NULL, "refuse every change", true, set_switch, RULE(read_only)},
    {"no-root-squash", NULL, "let a trusted peer's root be root, not nobody", true, set_switch,
     RULE(no_root_squash)},
    {"squash", "USER[:GROUP]", "make everyone this user", true, set_squash, 0},
    {"map-owners", NULL, "keep owners, modes and devices in extended attributes", true, set_switch,
     RULE(map_owners)},
    {"map-uid", "CLIENT:HOST[:N]", "map N users; all others are nobody; repeats", true, map_uids,
     0},
    {"map-gid", "CLIENT:HOST[:N]", "the same for groups", true, map_gids, 0},
    {"translate-uid", "RULE", "or map users by virtiofsd's rules; repeats", true, translate_uids,
     0},
    {"translate-gid", "RULE", "the same for groups", true, translate_gids, 0},
    {"max-rate", "SIZE", "bytes a second, for each peer of an export", true, set_rate,
     RULE(rates.peer[RATE_BYTES])},
    {"max-iops", "N", "operations a second, for each peer of an export", true, set_iops,
     RULE(rates.peer[RATE_OPERATIONS])},
    {"max-total-rate", "SIZE", "bytes a second, for all peers of an export", true, set_rate,
     RULE(rates.total[RATE_BYTES])},
    {"max-total-iops", "N", "operations a second, for all peers of an export", true, set_iops,
     RULE(rates.total[RATE_OPERATIONS])},
    {"max-connections", "N", "connections in all (4352)", false, set_count,
     SERVER(limits.total[RESOURCE_CONNECTIONS])},
    {"max-total-descriptors", "N", "descriptors in all (nearly ulimit -n)", false, set_count,
     SERVER(limits.total[RESOURCE_DESCRIPTORS])},
    {"max-total-memory", "SIZE", "memory in all (half of the machine's)", false, set_size,
     SERVER(limits.total[RESOURCE_MEMORY])},
    {"max-total-watches", "N", "inotify watches in all (3/4 of the user's)", false, set_count,
     SERVER(limits.total[RESOURCE_WATCHES])},
    {"max-total-instances", "N", "inotify instances in all (3/4 of the user's)", false, set_count,
     SERVER(limits.total[RESOURCE_INSTANCES])},
    {"max-peer-connections", "N", "connections of a uid, address or CID (4096)", false, set_count,
     SERVER(limits.peer[RESOURCE_CONNECTIONS])},
    {"max-peer-descriptors", "N", "descriptors of a peer (94% of what others leave)", false,
     set_count, SERVER(limits.peer[RESOURCE_DESCRIPTORS])},
    {"max-peer-memory", "SIZE", "memory of a peer (likewise)", false, set_size,
     SERVER(limits.peer[RESOURCE_MEMORY])},
    {"max-peer-watches", "N", "inotify watches of a peer (likewise)", false, set_count,
     SERVER(limits.peer[RESOURCE_WATCHES])},
    {"max-peer-instances", "N", "inotify instances of a peer (likewise)", false, set_count,
     SERVER(limits.peer[RESOURCE_INSTANCES])},
    {"max-fids", "N", "fids of a connection (2097152)", false, set_count, SERVER(limits.fids)},
    {"max-open-files", "N", "open files of a connection (a quarter of ulimit -n)", false, set_count,
     SERVER(limits.open_files)},
    {"max-locks", "N", "locked ranges of a connection (16384)", false, set_count,
     SERVER(limits.locks)},
    {"max-requests", "N", "requests in flight on a connection (2048)", false, set_count,
     SERVER(limits.requests)},
    {"max-xattr", "SIZE", "an extended attribute's value (64K)", false, set_size,
     SERVER(limits.xattr)},
    {"max-memory", "SIZE", "data that a connection has waiting (256M)", false, set_size,
     SERVER(limits.memory)},
    {"handshake-timeout", "SECONDS", "time to attach in; 0 for no limit (30)", false, set_seconds,
     SERVER(limits.handshake_seconds)},
    {"payload", "MODE", "place payloads: auto, inline or separate (auto)", false, set_payload,
     SERVER(payload)},
    {"busy-poll", "MICROSECONDS", "stay awake between quick requests; 0 for never (200)", false,
     set_poll, SERVER(poll_microseconds)},
    {"no-sandbox", NULL, "do without Landlock and seccomp", false, set_switch, SERVER(no_sandbox)},
    {"trace", NULL, "log every message", false, set_switch, SERVER(trace)},
};
const size_t setting_count = ARRAY_LENGTH(setting_table);

struct settings *settings_new(void)
{
    struct settings *settings = calloc(1, sizeof *settings);

    if (!settings)
        return NULL;
    settings->poll_microseconds = BUSYPOLL_DEFAULT_MICROSECONDS;
    settings->limits = (struct limits){.fids = 2 * MIB,
                                       .locks = 16384,
                                       .requests = 2048,
                                       .xattr = 64 * KIB,
                                       .memory = 256 * MIB,
                                       .handshake_seconds = 30};
    return settings;
}

void settings_forget_listeners(struct settings *settings)
{
    while (settings->listener_count > 0)
        free(unconst(settings->listeners[--settings->listener_count].text));
}

void settings_free(struct settings *settings)
{
    while (settings) {
        struct settings *older = settings->superseded;
        settings_forget_listeners(settings);
        free(settings->listeners);
        for (size_t i = 0; i < settings->export_count; i++) {
            free(settings->exports[i].name);
            free(settings->exports[i].path);
            rules_destroy(&settings->exports[i].rules);
        }
        free(settings->exports);
        free(settings->config_text);
        free(settings);
        settings = older;
    }
}

const char *settings_apply(struct settings *settings, struct export_settings *export,
                           const struct setting *setting, const char *value,
                           struct privsep *privsep)
{
    char *base = setting->is_rule ? (char *)&export->rules : (char *)settings;

    return setting->apply(base + setting->offset, value, privsep);
}

void settings_inherit_rules(struct settings *settings)
{
    for (size_t i = 0; i < settings->export_count; i++)
        rules_inherit(&settings->exports[i].rules);
}

const char *settings_add_export(struct settings *settings, const char *name, const char *path)
{
    if (name && (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0))
        return "an export's name must be one word without a slash";
    for (size_t i = 0; name && i < settings->export_count; i++) {
        if (settings->exports[i].name && strcmp(settings->exports[i].name, name) == 0)
            return "another export has that name";
    }
    struct export_settings *grown =
        reallocarray(settings->exports, settings->export_count + 1, sizeof *grown);
    if (!grown)
        return OUT_OF_MEMORY;
    settings->exports = grown;
    struct export_settings *export = &grown[settings->export_count++];
    *export = (struct export_settings){.name = name ? strdup(name) : NULL,
                                       .path = path ? strdup(path) : NULL};
    return (name && !export->name) || (path && !export->path) ? OUT_OF_MEMORY : NULL;
}
