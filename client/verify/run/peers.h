/* What ties a worker to the others of its stage: startdelay, wait_for, flow and exitall.
 *
 * Each function runs on the worker's own thread, and touches only the jobs and the atomic fields of
 * the others. */
#pragma once

#include "client/verify/run/worker.h"

/* Returns when the job may start, or when it has been interrupted or dismissed. */
void peers_await_start(struct worker *worker);
/* Whether the job has had more than its share of the blocks of its flow. */
bool peers_is_ahead(const struct worker *worker);
/* Lets those that wait for this job start, and dismisses those that are to end with it. */
void peers_finish(struct worker *worker);
