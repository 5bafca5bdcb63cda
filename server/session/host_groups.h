/* Gives the caller of a Tchain that says P9_HOST_GROUPS its groups from the host's database, before
 * the first step. dispatch.c runs the three parts as it does an operation's. */
#pragma once

#include "server/session/session.h"

/* Event loop, after chain_begin. Returns 0 if the chain can start, NEXT_WORK if the user must be
 * looked up first, or a negative errno. */
int host_groups_prepare(struct request *request);
/* Work, which may wait for the name service. */
int host_groups_work(struct request *request);
/* Event loop, with the result of the work. Returns 0 or a negative errno. */
int host_groups_finish(struct request *request, int error);
