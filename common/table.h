/* An intrusive hash table: uthash behind functions, with a failed allocation as an error.
 *
 * A table starts zeroed, needs no clean-up once empty and belongs to one thread at a time. It
 * borrows each entry and its key until the entry is removed. */
#pragma once

#include <stddef.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct table_entry {
    UT_hash_handle hh;
};

struct table {
    struct table_entry *head;
};

/* The key must not be in the table. Returns 0 or -ENOMEM. */
int table_add(struct table *table, struct table_entry *entry, const void *key, size_t key_size);
/* Makes room for that many entries, since growing step by step visits each entry several times.
 * Only a hint, and does nothing to an empty table. */
void table_expect(struct table *table, size_t count);
struct table_entry *table_find(const struct table *table, const void *key, size_t key_size);
void table_remove(struct table *table, struct table_entry *entry);
size_t table_count(const struct table *table);

/* Entries in the order of their addition; NULL at the end. */
struct table_entry *table_first(const struct table *table);
struct table_entry *table_next(const struct table_entry *entry);
