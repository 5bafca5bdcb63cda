/* Statistics in JSON, with fio's names, and back again for adding them up. Any thread; arguments
 * are borrowed. */
#pragma once

#include "client/verify/base/percentiles.h"
#include "client/verify/measure/timeline.h"

#include <jansson.h>

/* Each returns a new reference, or NULL if out of memory. `extra` are percentiles to give beside
 * the usual ones. It may be NULL, as may `series`, which has the samples of the rate. */
json_t *stats_to_json(const struct stats *stats, const struct timeline_series *series,
                      const struct percentiles *extra);
/* In the shorter form of fio's "sync". */
json_t *sync_stats_to_json(const struct stats *stats, const struct percentiles *extra);

/* The sum of two results of one of those functions, for jobs that ran at the same time. NULL if
 * either is something else. */
json_t *stats_json_sum(json_t *one, json_t *other, const struct percentiles *extra);
json_t *sync_stats_json_sum(json_t *one, json_t *other, const struct percentiles *extra);
