/* The limits whose defaults depend on the machine. On the main thread, before the sandbox. */
#pragma once

#include "server/config/settings.h"

/* Fills in those that are 0, except for inotify's: see inotify_limit.h. `descriptors` is
 * RLIMIT_NOFILE, of which the server needs `own_descriptors` for itself. */
void defaults_fill_in(struct limits *limits, size_t descriptors, size_t own_descriptors);
