#include "server/fs/change_queue.h"

#include "common/base.h"
#include "proto/codec.h"

#include <errno.h>
#include <stdlib.h>

/* The kernel queues IN_MOVED_FROM and IN_MOVED_TO one after the other, and the renaming process can
 * be preempted in between. After this long the file counts as moved out of sight. */
#define PAIRING_TIME (20 * MILLISECOND)

#define ENDS_A_NAME (P9_EVENT_DELETE | P9_EVENT_MOVED_FROM)
#define CHANGES_A_FILE (P9_EVENT_MODIFY | P9_EVENT_ATTRIB | P9_EVENT_CLOSE_WRITE)

enum {
    PAIRING_DISTANCE = 256, /* in entries */
};

/* Only the bytes up to the name's terminator are stored and compared. */
struct key {
    int wd;
    bool ends_watch; /* never merged into an earlier change, which would hide those in between */
    char name[P9_NAME_MAX + 1];
};

struct change_entry {
    TAILQ_ENTRY(change_entry) link;
    struct table_entry by_name;
    uint64_t position;
    uint64_t unpaired_until; /* of an IN_MOVED_FROM without its IN_MOVED_TO; else 0 */
    uint32_t move;
    uint16_t events;
    uint8_t what;
    bool is_latest; /* it is in the table */
    size_t name_length;
    char key[];
};

enum entry_field {
    ENTRY_WD = 1, /* plus 1 */
    ENTRY_NAME = 2,
    ENTRY_WHAT = 3,
    ENTRY_EVENTS = 4,
    ENTRY_MOVE = 5,
    ENTRY_POSITION = 6,
    ENTRY_UNPAIRED_UNTIL = 7,
    ENTRY_IS_LATEST = 8,
};

static size_t key_size(size_t name_length)
{
    return offsetof(struct key, name) + name_length + 1;
}

size_t change_queue_record_size(const struct change_queue *queue)
{
    return P9_CHANGE_SIZE + (queue->has_events ? P9_CHANGE_EVENTS_SIZE : 0);
}

static size_t wire_size(const struct change_queue *queue, const struct change_entry *entry)
{
    return change_queue_record_size(queue) + entry->name_length;
}

void change_queue_init(struct change_queue *queue, bool has_events)
{
    *queue = (struct change_queue){.has_events = has_events};
    TAILQ_INIT(&queue->entries);
}

/* A record's events happened in the order of their bits. So an event can join the very last entry
 * if its bit is the highest there, and an earlier one only as a repeat. */
static bool can_merge(const struct change_queue *queue, const struct change_entry *entry,
                      uint16_t events)
{
    unsigned known = entry->events & P9_EVENT_KINDS;
    unsigned added = events & P9_EVENT_KINDS;

    if (!queue->has_events)
        return true;
    if (added & ~(unsigned)CHANGES_A_FILE || known & (ENDS_A_NAME | P9_EVENT_MOVED_TO) ||
        (entry->events ^ events) & P9_EVENT_OWN)
        return false;
    return (known & added) == added || (!TAILQ_NEXT(entry, link) && added > known);
}

static struct change_entry *find_first_half(struct change_queue *queue, uint32_t move)
{
    struct change_entry *entry = TAILQ_LAST(&queue->entries, change_entries);

    for (int seen = 0; entry && seen < PAIRING_DISTANCE; seen++) {
        if (entry->unpaired_until && entry->move == move)
            return entry;
        entry = TAILQ_PREV(entry, change_entries, link);
    }
    return NULL;
}

static void insert(struct change_queue *queue, struct change_entry *entry)
{
    unsigned events = queue->has_events ? entry->events : 0;
    struct change_entry *first_half =
        events & P9_EVENT_MOVED_TO ? find_first_half(queue, entry->move) : NULL;

    if (events & P9_EVENT_MOVED_FROM)
        entry->unpaired_until = clock_now() + PAIRING_TIME;
    if (first_half) {
        first_half->unpaired_until = 0;
        entry->position = first_half->position;
        TAILQ_INSERT_AFTER(&queue->entries, first_half, entry, link);
    } else {
        TAILQ_INSERT_TAIL(&queue->entries, entry, link);
    }
}

static void unhash(struct change_queue *queue, struct change_entry *entry)
{
    if (entry->is_latest)
        table_remove(&queue->latest, &entry->by_name);
    entry->is_latest = false;
}

/* Returns its size. */
static size_t make_key(struct key *key, const struct change *change)
{
    size_t length = strlen(change->name);

    *key = (struct key){.wd = change->wd, .ends_watch = change->what & P9_CHANGE_UNWATCHED};
    memcpy(key->name, change->name, length + 1);
    return key_size(length);
}

static struct change_entry *find_latest(const struct change_queue *queue,
                                        const struct change *change)
{
    struct key key;
    size_t size = make_key(&key, change);
    struct table_entry *found = table_find(&queue->latest, &key, size);

    return found ? CONTAINER_OF(found, struct change_entry, by_name) : NULL;
}

/* Returns an entry that is counted, and has yet to be put in the list; or NULL. */
static struct change_entry *make_entry(struct change_queue *queue, const struct change *change,
                                       uint64_t position, bool is_latest)
{
    struct key key;
    size_t size = make_key(&key, change);
    struct change_entry *entry = malloc(sizeof *entry + size);

    if (!entry)
        return NULL;
    *entry = (struct change_entry){.position = position,
                                   .move = change->move,
                                   .events = change->events,
                                   .what = change->what,
                                   .name_length = strlen(change->name)};
    memcpy(entry->key, &key, size);
    if (is_latest)
        entry->is_latest = table_add(&queue->latest, &entry->by_name, entry->key, size) == 0;
    queue->count++;
    queue->wire_size += wire_size(queue, entry);
    return entry;
}

int change_queue_add(struct change_queue *queue, const struct change *change, uint64_t position)
{
    struct change_entry *entry = find_latest(queue, change);

    if (entry && can_merge(queue, entry, change->events)) {
        entry->what |= change->what;
        entry->events |= change->events;
        return 0;
    }
    if (entry)
        unhash(queue, entry);
    entry = make_entry(queue, change, position, true);
    if (!entry)
        return -ENOMEM;
    insert(queue, entry);
    return 0;
}

static void remove_entry(struct change_queue *queue, struct change_entry *entry)
{
    queue->count--;
    queue->wire_size -= wire_size(queue, entry);
    unhash(queue, entry);
    TAILQ_REMOVE(&queue->entries, entry, link);
    free(entry);
}

/* Both halves of a rename go in one reply. */
static size_t room_needed(const struct change_queue *queue, const struct change_entry *entry)
{
    const struct change_entry *next = TAILQ_NEXT(entry, link);
    bool is_pair = queue->has_events && entry->move && next && next->move == entry->move;

    return wire_size(queue, entry) + (is_pair ? wire_size(queue, next) : 0);
}

bool change_queue_take(struct change_queue *queue, size_t *room, struct change *change)
{
    struct change_entry *entry = TAILQ_FIRST(&queue->entries);
    struct key key;

    if (!entry || room_needed(queue, entry) > *room ||
        (entry->unpaired_until && clock_now() < entry->unpaired_until))
        return false;
    memcpy(&key, entry->key, key_size(entry->name_length));
    change->what = entry->what;
    change->events = entry->events;
    change->move = entry->move;
    change->wd = key.wd;
    memcpy(change->name, key.name, entry->name_length + 1);
    *room -= wire_size(queue, entry);
    remove_entry(queue, entry);
    return true;
}

uint64_t change_queue_oldest(const struct change_queue *queue, uint64_t otherwise)
{
    const struct change_entry *entry = TAILQ_FIRST(&queue->entries);

    return entry ? entry->position : otherwise;
}

void change_queue_clear(struct change_queue *queue)
{
    for (struct change_entry *next, *entry = TAILQ_FIRST(&queue->entries); entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        remove_entry(queue, entry);
    }
}

void change_queue_save(struct state *state, unsigned field, const struct change_queue *queue)
{
    const struct change_entry *entry;
    size_t list = state_begin(state, field);
    struct key key;

    TAILQ_FOREACH (entry, &queue->entries, link) {
        size_t item = state_begin_item(state);
        memcpy(&key, entry->key, key_size(entry->name_length));
        state_put(state, ENTRY_WD, (unsigned)key.wd + 1);
        state_put_text(state, ENTRY_NAME, key.name);
        state_put(state, ENTRY_WHAT, entry->what);
        state_put(state, ENTRY_EVENTS, entry->events);
        state_put(state, ENTRY_MOVE, entry->move);
        state_put(state, ENTRY_POSITION, entry->position);
        state_put(state, ENTRY_UNPAIRED_UNTIL, entry->unpaired_until);
        state_put(state, ENTRY_IS_LATEST, entry->is_latest);
        state_end(state, item);
    }
    state_end(state, list);
}

void change_queue_restore(const struct record *parent, unsigned field, struct change_queue *queue)
{
    struct record_list list = record_list(parent, field);
    struct record item;

    while (record_next(&list, &item)) {
        struct change change = {.what = (uint8_t)record_get(&item, ENTRY_WHAT),
                                .events = (uint16_t)record_get(&item, ENTRY_EVENTS),
                                .move = (uint32_t)record_get(&item, ENTRY_MOVE),
                                .wd = (int)(record_get(&item, ENTRY_WD) - 1)};
        record_copy_text(&item, ENTRY_NAME, change.name, sizeof change.name);
        struct change_entry *entry = make_entry(queue, &change, record_get(&item, ENTRY_POSITION),
                                                record_get(&item, ENTRY_IS_LATEST));
        if (!entry) {
            state_fail(item.state, -ENOMEM);
            return;
        }
        entry->unpaired_until = record_get(&item, ENTRY_UNPAIRED_UNTIL);
        TAILQ_INSERT_TAIL(&queue->entries, entry, link);
    }
}
