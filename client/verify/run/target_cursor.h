/* Iterates over the targets of some workers, while none of them runs. */
#pragma once

#include "client/verify/run/worker.h"

/* Starts with `worker` and `end` set; a copy goes on from the same place. */
struct target_cursor {
    struct worker *worker, *end;
    size_t next;
    struct target *target;
};

static inline bool next_target(struct target_cursor *cursor)
{
    for (; cursor->worker < cursor->end; cursor->worker++, cursor->next = 0) {
        if (cursor->next < cursor->worker->target_count) {
            cursor->target = &cursor->worker->targets[cursor->next++];
            return true;
        }
    }
    return false;
}

static inline bool same_file(const struct target *one, const struct target *other)
{
    return one->file.inode == other->file.inode && one->file.device == other->file.device;
}
