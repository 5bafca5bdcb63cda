/* A report as text for people. The report may have been read from a file, so a missing or mistyped
 * field reads as zero or as empty, and strings are escaped.
 *
 * For the main thread. The report is borrowed. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void text_print_report(FILE *output, json_t *report);
/* The report's last line, such as "ok". */
const char *text_of_status(int exit_status);
