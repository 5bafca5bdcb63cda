/* The record of the locks that this mount holds on a file. Neither the kernel nor a restarted
 * server has one, and it is needed to let go of them at close and to take them again. */
#pragma once

#include "client/fs/cache/inode.h"
#include "proto/lock_range.h"

struct lock_owner {
    uint64_t id; /* the kernel's */
    bool is_flock;
};

struct held_lock {
    LIST_ENTRY(held_lock) link;
    struct handle *handle; /* through which it was taken */
    struct lock_owner owner;
    uint32_t pid; /* the same in all of an owner's locks, since servers tell owners by it */
    uint8_t type; /* enum p9_lock_type */
    struct p9_range range;
    uint64_t epoch; /* of the connection that has it */
    size_t *tally;  /* counts the records of the whole mount */
};

/* Whether the lock was taken through `handle` by `owner`; either may be NULL for any. */
bool lock_table_matches(const struct held_lock *lock, const struct handle *handle,
                        const struct lock_owner *owner);
/* Such a lock of the inode, or NULL. */
struct held_lock *lock_table_find(const struct inode *inode, const struct handle *handle,
                                  const struct lock_owner *owner);
/* Takes it out of its list, and frees it. */
void lock_table_delete(struct held_lock *lock);
/* Removes all such. */
void lock_table_remove(struct lock_list *locks, const struct handle *handle,
                       const struct lock_owner *owner);
/* Records that a range was locked or unlocked. That can take two records, which must not fail once
 * the server has agreed, so they come from `spares`; those used are set to NULL. */
void lock_table_record(struct inode *inode, const struct held_lock *change,
                       struct held_lock *spares[2]);
