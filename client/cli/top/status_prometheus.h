/* The server's status in Prometheus's text format. For the program's one thread; the JSON is
 * borrowed. */
#pragma once

#include <jansson.h>

/* Prints to standard output. */
void status_prometheus_print(json_t *status);
