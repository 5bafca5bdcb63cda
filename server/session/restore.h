/* Gives an evicted node a descriptor again, by looking up its name in its parent. dispatch.c runs
 * this as a job before an operation's work, once for each evicted node on the path, so a deep path
 * costs rounds and not stack. The three phases run where those of operation.h do. */
#pragma once

#include "server/session/request.h"

/* Picks the evicted node nearest the root on the way to `node`, and sets step.restore. */
void restore_prepare(struct request *request, struct node *node);
int restore_work(struct request *request);
/* Returns 0 if the step should try again to pin its nodes, -ESTALE if the name is gone or another
 * file has it, or another negative errno. Releases step.restore. */
int restore_finish(struct request *request, int error);
/* Releases step.restore, if it is set. */
void restore_release(struct request *request);
