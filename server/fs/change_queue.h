/* Changes that have been read from inotify and are not yet reported, in order of arrival.
 *
 * For a client that only keeps a cache, all events for one name in one directory merge into the
 * first, so a burst on a few files stays small. For one that has P9_FEATURE_EVENTS, an event merges
 * only where that loses no order, and the halves of a rename stay together.
 *
 * A queue belongs to its event loop. It copies what it is given. */
#pragma once

#include "common/table.h"
#include "proto/message.h"
#include "server/state/state.h"

#include <stdbool.h>
#include <sys/queue.h>

struct change {
    uint8_t what;               /* enum p9_change_bit */
    uint16_t events;            /* enum p9_event_bit */
    uint32_t move;              /* inotify's cookie, which the halves of a rename share */
    int wd;                     /* inotify's watch descriptor; -1 with P9_CHANGE_OVERFLOW */
    char name[P9_NAME_MAX + 1]; /* empty for the directory itself */
};

struct change_queue {
    bool has_events;
    size_t count;
    size_t wire_size; /* of all entries in an Rchanges */

    /* Private. */
    TAILQ_HEAD(change_entries, change_entry) entries;
    struct table latest; /* the last entry for each name */
};

void change_queue_init(struct change_queue *queue, bool has_events);
/* `position` is the event's byte offset in all that inotify has delivered. Returns 0 or a negative
 * errno. */
int change_queue_add(struct change_queue *queue, const struct change *change, uint64_t position);
/* Moves the oldest change to `change` and subtracts its wire size from `*room`. Returns false if
 * there is none, it does not fit, or it is half of a rename whose other half may yet come. */
bool change_queue_take(struct change_queue *queue, size_t *room, struct change *change);
/* The wire size of a change, without its name. */
size_t change_queue_record_size(const struct change_queue *queue);
/* The position of the oldest queued event, or `otherwise` if the queue is empty. */
uint64_t change_queue_oldest(const struct change_queue *queue, uint64_t otherwise);
void change_queue_clear(struct change_queue *queue);

void change_queue_save(struct state *state, unsigned field, const struct change_queue *queue);
/* Into an empty queue, whose `has_events` is set. */
void change_queue_restore(const struct record *parent, unsigned field, struct change_queue *queue);
