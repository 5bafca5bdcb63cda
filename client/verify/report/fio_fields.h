/* The fields that fio's consumers read and that follow from the rest of a report: its date, total
 * latency, each job's share of its group's bandwidth and the shares of the latencies. They are
 * worked out last, after jobs have been joined.
 *
 * Any thread. The report is borrowed. */
#pragma once

#include <jansson.h>

void fio_fields_add(json_t *report);
