/* The insides of the lock table, for lock.c and lock_state.c alone. */
#pragma once

#include "common/table.h"
#include "proto/lock_range.h"
#include "proto/message.h"

#include <pthread.h>
#include <sys/queue.h>

struct lock_handle;
struct lock_quota;

struct range {
    LIST_ENTRY(range) link;
    struct p9_range span;
    uint8_t type;
    const struct lock_handle *taken_through;
};

struct owner {
    LIST_ENTRY(owner) link;
    LIST_HEAD(, range) ranges; /* never overlapping */
    struct lock_quota *quota;
    int fd;
    struct lock_handle *lender; /* the handle that may keep `fd` as its spare, or NULL */
    uint8_t flock_type;         /* of the flock(2) on `fd` */
    uint32_t proc_id;
    uint16_t client_id_length;
    char client_id[];
};

struct locked_file {
    struct table_entry entry;
    uint64_t key[2];
    unsigned handles; /* under the table's mutex */
    pthread_mutex_t mutex;
    LIST_HEAD(, owner) owners;
};

/* These two need the file's mutex. `name` has the owner's proc_id and client_id. */
struct owner *locked_file_find_owner(const struct locked_file *file, const struct lock_quota *quota,
                                     const struct p9_lock *name);
/* Returns an owner with no range and no descriptor, or NULL. */
struct owner *locked_file_add_owner(struct locked_file *file, struct lock_quota *quota,
                                    const struct p9_lock *name);
