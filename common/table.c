#include "common/table.h"

#include <errno.h>

int table_add(struct table *table, struct table_entry *entry, const void *key, size_t key_size)
{
    HASH_ADD_KEYPTR(hh, table->head, key, (unsigned)key_size, entry);
    return entry->hh.tbl ? 0 : -ENOMEM;
}

void table_expect(struct table *table, size_t count)
{
    int out_of_memory = 0;

    while (table->head && !out_of_memory && table->head->hh.tbl->num_buckets < count / 2)
        HASH_EXPAND_BUCKETS(hh, table->head->hh.tbl, out_of_memory);
}

struct table_entry *table_find(const struct table *table, const void *key, size_t key_size)
{
    struct table_entry *entry;

    HASH_FIND(hh, table->head, key, (unsigned)key_size, entry);
    return entry;
}

void table_remove(struct table *table, struct table_entry *entry)
{
    HASH_DELETE(hh, table->head, entry);
}

size_t table_count(const struct table *table)
{
    return HASH_COUNT(table->head);
}

struct table_entry *table_first(const struct table *table)
{
    return table->head;
}

struct table_entry *table_next(const struct table_entry *entry)
{
    return entry->hh.next;
}
