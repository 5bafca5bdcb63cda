/* The configuration file: ninepind.conf(5). */
#pragma once

#include "server/config/settings.h"

/* Adds what the file at settings->config_path says. Its top-level rules also reach the exports that
 * `settings` has already. Logs the first mistake, with its line, and returns a negative errno. */
int config_file_load(struct settings *settings, struct privsep *privsep);
