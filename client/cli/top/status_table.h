/* The server's status as a table for people. For the program's one thread; the JSON is borrowed. */
#pragma once

#include <jansson.h>

/* Prints up to `most` clients to standard output, the stuck and the busiest first. Rates cover the
 * time since the sample `before` or, if that is NULL, since the server or the client started.
 * Returns 0 or -ENOMEM. */
int status_table_print(const json_t *status, const json_t *before, size_t most);
