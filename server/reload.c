#include "server/reload.h"

#include <unistd.h>

bool reload_rules_are_possible(const struct server *server, const struct export_settings *export)
{
    const char *problem = identity_check_rules(&server->privilege, &export->rules);

    if (problem)
        log_line("%s", problem);
    return !problem;
}

static void replace_rules(struct export *export, const struct server *server,
                          const struct settings *wanted)
{
    const struct rules *rules = NULL;

    for (size_t i = 0; !rules && i < wanted->export_count; i++) {
        if (export_is(export, wanted->exports[i].name, wanted->exports[i].path))
            rules = &wanted->exports[i].rules;
    }
    export->is_removed = !rules;
    /* This process has given up the capabilities for that. */
    if (rules && rules->no_root_squash && server->privilege.can_impersonate &&
        !server->can_unsquash)
        log_line("%s keeps its old rules for the connections of process %d, until they follow",
                 export_label(export), getpid());
    else if (rules)
        export->rules = rules;
}

void reload_settings(struct server *server, const struct options *options,
                     struct settings **settings)
{
    struct options from_file = *options;
    struct settings *wanted;

    from_file.config_text = (struct state_bytes){0};
    if (options_load(&from_file, server->privsep, &wanted) != OPTIONS_PROCEED) {
        log_line("the connections of process %d keep the old rules, until they follow", getpid());
        return;
    }
    for (size_t i = 0; i < server->export_count; i++)
        replace_rules(&server->exports[i], server, wanted);
    wanted->superseded = *settings;
    *settings = wanted;
}
