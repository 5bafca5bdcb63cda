#include "server/reload.h"

#include "server/banner.h"

bool reload_rules_are_possible(const struct server *server, const struct export_settings *export)
{
    const char *problem = identity_check_rules(&server->privilege, &export->rules);

    if (problem)
        log_line("%s", problem);
    return !problem;
}

static const struct export_settings *find_export(const struct settings *settings, const char *name,
                                                 const char *path)
{
    for (size_t i = 0; i < settings->export_count; i++) {
        const struct export_settings *export = &settings->exports[i];
        if (strcmp(export->path, path) == 0 &&
            strcmp(export->name ? export->name : "", name ? name : "") == 0)
            return export;
    }
    return NULL;
}

static bool same_listeners(const struct settings *one, const struct settings *other)
{
    bool same = one->listener_count == other->listener_count;

    for (size_t i = 0; same && i < one->listener_count; i++)
        same = strcmp(one->listeners[i].text, other->listeners[i].text) == 0;
    return same;
}

static void log_restart_only_changes(const struct settings *running, const struct settings *wanted)
{
    if (!same_listeners(running, wanted))
        log_line("a change of listen needs a restart");
    if (memcmp(&running->limits, &wanted->limits, sizeof wanted->limits) != 0)
        log_line("a change of limits needs a restart");
    if (running->payload != wanted->payload || running->trace != wanted->trace ||
        running->no_sandbox != wanted->no_sandbox)
        log_line("a change of payload, trace or no-sandbox needs a restart");
    if (running->poll_microseconds != wanted->poll_microseconds)
        log_line("a change of busy-poll needs a restart");
    for (size_t i = 0; i < wanted->export_count; i++) {
        const struct export_settings *export = &wanted->exports[i];
        if (!find_export(running, export->name, export->path))
            log_line("the new export of %s needs a restart", export->path);
    }
}

static void replace_rules(const struct server *server, struct export *export,
                          const struct settings *wanted)
{
    const struct export_settings *found = find_export(wanted, export->name, export->path);
    const struct rules *old = export->rules;
    const char *change = NULL;

    if (!found)
        change = "removing or changing the export";
    else if (found->rules.map_owners != old->map_owners)
        change = "a change of map-owners";
    else if (found->rules.no_root_squash && server->privilege.can_impersonate &&
             !server->can_unsquash)
        change = "no-root-squash";
    if (change)
        log_line("%s keeps its old rules: %s needs a restart", export_label(export), change);
    else
        export->rules = &found->rules;
}

void reload_settings(struct server *server, const struct options *options,
                     struct settings **settings)
{
    struct settings *wanted;

    if (!options->config_path) {
        log_line("there is nothing to reload without --config");
        return;
    }
    bool usable = options_load(options, server->privsep, &wanted) == OPTIONS_PROCEED;
    for (size_t i = 0; usable && i < wanted->export_count; i++)
        usable = reload_rules_are_possible(server, &wanted->exports[i]);
    if (!usable) {
        settings_free(wanted);
        log_line("not reloaded: the old rules stay");
        return;
    }
    log_restart_only_changes(server->settings, wanted);
    for (size_t i = 0; i < server->export_count; i++)
        replace_rules(server, &server->exports[i], wanted);
    banner_warn_of_nesting(server);
    wanted->superseded = *settings;
    *settings = wanted;
    log_line("reloaded %s", options->config_path);
}
