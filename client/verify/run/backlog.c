#include "client/verify/run/backlog.h"

#include "client/verify/run/completion.h"
#include "client/verify/run/readback.h"

#include <stdlib.h>

void backlog_add(struct backlog *backlog, struct worker *worker, const struct queue_block *block)
{
    if (backlog->count == backlog->capacity) {
        size_t capacity = 2 * backlog->capacity + 1;
        struct queue_block *grown = reallocarray(backlog->blocks, capacity, sizeof *grown);
        if (!grown) {
            completion_fail(worker, "keep the verify_backlog of", block->target->path, -ENOMEM);
            worker->workload_ended = true;
            return;
        }
        backlog->blocks = grown;
        backlog->capacity = capacity;
    }
    backlog->blocks[backlog->count++] = *block;
    if (backlog->count == worker->job.backlog)
        backlog_check(backlog, worker);
}

void backlog_check(struct backlog *backlog, struct worker *worker)
{
    readback_begin(worker);
    for (size_t i = 0; i < backlog->count && worker_may_read(worker); i++) {
        struct queue_block *block = &backlog->blocks[i];
        block->direction = DIRECTION_READ;
        if (target_can_check(block->target, block->offset))
            readback_block(worker, block);
    }
    readback_end(worker);
    backlog->count = 0;
}

void backlog_free(struct backlog *backlog)
{
    free(backlog->blocks);
}
