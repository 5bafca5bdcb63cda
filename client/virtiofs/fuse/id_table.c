#include "client/virtiofs/fuse/id_table.h"

#include "common/base.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
    FIRST_CAPACITY = 256,
};

/* An id has the generation in its upper half, and the index plus 1 in its lower. */
struct id_slot {
    void *value; /* NULL if it is free */
    uint32_t generation;
    uint32_t next_free;
};

static bool add_free_slot(struct id_table *table)
{
    if (table->extent == table->capacity) {
        if (table->capacity > UINT32_MAX / 2)
            return false;
        uint32_t capacity = MAX(FIRST_CAPACITY, 2 * table->capacity);
        struct id_slot *slots = reallocarray(table->slots, capacity, sizeof *slots);
        if (!slots)
            return false;
        table->slots = slots;
        table->capacity = capacity;
    }
    table->slots[table->extent++] = (struct id_slot){0};
    table->free_slot = table->extent;
    return true;
}

uint64_t id_table_add(struct id_table *table, void *value)
{
    if (!table->free_slot && !add_free_slot(table))
        return 0;
    uint32_t number = table->free_slot;
    struct id_slot *slot = &table->slots[number - 1];
    table->free_slot = slot->next_free;
    table->count++;
    slot->value = value;
    return (uint64_t)slot->generation << 32 | number;
}

void *id_table_find(const struct id_table *table, uint64_t id)
{
    uint32_t index = (uint32_t)id - 1;

    if (index >= table->extent || table->slots[index].generation != id >> 32)
        return NULL;
    return table->slots[index].value;
}

void id_table_remove(struct id_table *table, uint64_t id)
{
    assert(id_table_find(table, id));
    struct id_slot *slot = &table->slots[(uint32_t)id - 1];
    *slot = (struct id_slot){NULL, slot->generation + 1, table->free_slot};
    table->free_slot = (uint32_t)id;
    table->count--;
}

void *id_table_at(const struct id_table *table, uint32_t index)
{
    assert(index < table->extent);
    return table->slots[index].value;
}

void id_table_free(struct id_table *table)
{
    free(table->slots);
    *table = (struct id_table){0};
}
