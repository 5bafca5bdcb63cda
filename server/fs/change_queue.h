/* Changes that have been read from inotify and are not yet reported, in order of arrival. All
 * events for one name in one directory merge into the first, so a burst on a few files stays small.
 *
 * A queue starts zeroed and belongs to its event loop. It copies what it is given. */
#pragma once

#include "common/table.h"
#include "proto/message.h"

#include <stdbool.h>

struct change {
    uint8_t what;               /* enum p9_change_bit */
    int wd;                     /* inotify's watch descriptor; -1 with P9_CHANGE_OVERFLOW */
    char name[P9_NAME_MAX + 1]; /* empty for the directory itself */
};

struct change_queue {
    struct table entries;
    size_t wire_size; /* of all entries in an Rchanges */
};

/* `position` is the event's byte offset in all that inotify has delivered. Returns 0 or a negative
 * errno. */
int change_queue_add(struct change_queue *queue, int wd, const char *name, uint8_t what,
                     uint64_t position);
/* Moves the oldest change to `change` and subtracts its wire size from `*room`. Returns false if
 * there is none or it does not fit. */
bool change_queue_take(struct change_queue *queue, size_t *room, struct change *change);
/* The position of the oldest queued event, or `otherwise` if the queue is empty. */
uint64_t change_queue_oldest(const struct change_queue *queue, uint64_t otherwise);
void change_queue_clear(struct change_queue *queue);
