/* The writes that verify_backlog has yet to read back.
 *
 * A backlog starts zeroed, and belongs to its worker's thread. */
#pragma once

#include "client/verify/run/worker.h"

struct backlog {
    struct queue_block *blocks;
    size_t count, capacity;
};

/* Adds a write that has been submitted, and reads all back if that makes verify_backlog of them. */
void backlog_add(struct backlog *backlog, struct worker *worker, const struct queue_block *block);
void backlog_check(struct backlog *backlog, struct worker *worker);
void backlog_free(struct backlog *backlog);
