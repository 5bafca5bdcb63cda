/* Parses the configuration file, ninepind.conf(5). On the main thread; all arguments are borrowed.
 *
 * Lines are split here and not by inih. Its default build cuts a line at 200 bytes, joins indented
 * lines to the one before, refuses a key without a value, and takes no trailing '#' comment. */
#pragma once

#include "server/config/settings.h"

/* Adds what the file at settings->config_path says. Its server-wide rules also apply to the exports
 * that `settings` has already. Logs the first mistake, and returns 0 or a negative errno. If
 * `known` has data, that stands in for the file. */
int config_file_load(struct settings *settings, struct privsep *privsep, struct state_bytes known);
