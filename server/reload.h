/* New access rules for a server that has been replaced, but still has sessions whose work hangs.
 * Everything else in a reload is the successor's doing. On the main thread. */
#pragma once

#include "server/config/options.h"
#include "server/session/server_state.h"

/* Whether the server has the privilege that the rules need. Logs why not. */
bool reload_rules_are_possible(const struct server *server, const struct export_settings *export);

/* Replaces `*settings` by new ones that own the old, unless the file is bad. */
void reload_settings(struct server *server, const struct options *options,
                     struct settings **settings);
