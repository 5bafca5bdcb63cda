#include "client/fs/core/lock_table.h"

#include <stdlib.h>

bool lock_table_matches(const struct held_lock *lock, const struct handle *handle,
                        const struct lock_owner *owner)
{
    return (!handle || lock->handle == handle) &&
           (!owner || (lock->owner.id == owner->id && lock->owner.is_flock == owner->is_flock));
}

struct held_lock *lock_table_find(const struct inode *inode, const struct handle *handle,
                                  const struct lock_owner *owner)
{
    struct held_lock *lock = LIST_FIRST(&inode->locks);

    while (lock && !lock_table_matches(lock, handle, owner))
        lock = LIST_NEXT(lock, link);
    return lock;
}

void lock_table_delete(struct held_lock *lock)
{
    --*lock->tally;
    LIST_REMOVE(lock, link);
    free(lock);
}

void lock_table_remove(struct lock_list *locks, const struct handle *handle,
                       const struct lock_owner *owner)
{
    for (struct held_lock *next, *lock = LIST_FIRST(locks); lock; lock = next) {
        next = LIST_NEXT(lock, link);
        if (lock_table_matches(lock, handle, owner))
            lock_table_delete(lock);
    }
}

static struct held_lock *insert(struct inode *inode, const struct held_lock *model,
                                struct held_lock **spare)
{
    struct held_lock *lock = *spare;

    *spare = NULL;
    *lock = *model;
    ++*lock->tally;
    LIST_INSERT_HEAD(&inode->locks, lock, link);
    return lock;
}

void lock_table_record(struct inode *inode, const struct held_lock *change,
                       struct held_lock *spares[2])
{
    for (struct held_lock *next, *lock = LIST_FIRST(&inode->locks); lock; lock = next) {
        struct p9_range rest[2];
        next = LIST_NEXT(lock, link);
        if (!lock_table_matches(lock, NULL, &change->owner))
            continue;
        unsigned pieces = p9_range_subtract(lock->range, change->range, rest);
        if (pieces == 0) {
            lock_table_delete(lock);
            continue;
        }
        lock->range = rest[0];
        /* An owner's ranges do not overlap, so one that is split is the only one touched. */
        if (pieces == 2) {
            insert(inode, lock, &spares[0])->range = rest[1];
            break;
        }
    }
    if (change->type != P9_LOCK_UNLOCK)
        insert(inode, change, &spares[1]);
}
