#include "server/fs/change_queue.h"

#include "common/base.h"
#include "proto/codec.h"

#include <errno.h>
#include <stdlib.h>

/* Only the bytes up to the name's terminator are stored and compared. */
struct key {
    int wd;
    bool ends_watch; /* never merged into an earlier change, which would hide those in between */
    char name[P9_NAME_MAX + 1];
};

struct entry {
    struct table_entry link;
    uint64_t position;
    uint8_t what;
    size_t name_length;
    char key[];
};

static size_t key_size(size_t name_length)
{
    return offsetof(struct key, name) + name_length + 1;
}

static struct entry *oldest(const struct change_queue *queue)
{
    struct table_entry *link = table_first(&queue->entries);

    return link ? CONTAINER_OF(link, struct entry, link) : NULL;
}

int change_queue_add(struct change_queue *queue, int wd, const char *name, uint8_t what,
                     uint64_t position)
{
    struct key key = {.wd = wd, .ends_watch = what & P9_CHANGE_UNWATCHED};
    size_t length = strlen(name);
    size_t size = key_size(length);

    if (length > P9_NAME_MAX)
        return -ENAMETOOLONG;
    memcpy(key.name, name, length + 1);
    struct table_entry *link = table_find(&queue->entries, &key, size);
    if (link) {
        CONTAINER_OF(link, struct entry, link)->what |= what;
        return 0;
    }
    struct entry *entry = malloc(sizeof *entry + size);
    if (!entry)
        return -ENOMEM;
    *entry = (struct entry){.position = position, .what = what, .name_length = length};
    memcpy(entry->key, &key, size);
    if (table_add(&queue->entries, &entry->link, entry->key, size) != 0) {
        free(entry);
        return -ENOMEM;
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that the table now has the entry
    queue->wire_size += P9_CHANGE_SIZE + length;
    return 0;
}

bool change_queue_take(struct change_queue *queue, size_t *room, struct change *change)
{
    struct entry *entry = oldest(queue);
    struct key key;

    if (!entry || P9_CHANGE_SIZE + entry->name_length > *room)
        return false;
    memcpy(&key, entry->key, key_size(entry->name_length));
    change->what = entry->what;
    change->wd = key.wd;
    memcpy(change->name, key.name, entry->name_length + 1);
    *room -= P9_CHANGE_SIZE + entry->name_length;
    queue->wire_size -= P9_CHANGE_SIZE + entry->name_length;
    table_remove(&queue->entries, &entry->link);
    free(entry);
    return true;
}

uint64_t change_queue_oldest(const struct change_queue *queue, uint64_t otherwise)
{
    const struct entry *entry = oldest(queue);

    return entry ? entry->position : otherwise;
}

void change_queue_clear(struct change_queue *queue)
{
    size_t room = SIZE_MAX;
    struct change change;

    while (change_queue_take(queue, &room, &change))
        continue;
}
