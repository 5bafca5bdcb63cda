/* Gives out 64-bit ids for pointers, so that a peer never sees an address and cannot make one up.
 * An id is an index with a generation, and so is not valid again when its slot is reused.
 *
 * A table starts zeroed, and belongs to one thread. Its first id is 1, and none is ever 0. */
#pragma once

#include <stdint.h>

struct id_table {
    struct id_slot *slots;
    uint32_t count;  /* of valid ids */
    uint32_t extent; /* of the slots that have ever been used */
    uint32_t capacity;
    uint32_t free_slot; /* its index plus 1, or 0 */
};

/* Returns the id, or 0 without memory. */
uint64_t id_table_add(struct id_table *table, void *value);
/* NULL if the id is not valid. */
void *id_table_find(const struct id_table *table, uint64_t id);
/* The id must be valid. */
void id_table_remove(struct id_table *table, uint64_t id);
/* The value in a slot below `extent`, or NULL if that is free. */
void *id_table_at(const struct id_table *table, uint32_t index);
void id_table_free(struct id_table *table);
