#include "client/fs/core/lock_table.h"

#include "client/fs/core/handle.h"

#include <inttypes.h>
#include <stdio.h>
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

void lock_table_remove(struct lock_list *locks, const struct handle *handle,
                       const struct lock_owner *owner)
{
    for (struct held_lock *next, *lock = LIST_FIRST(locks); lock; lock = next) {
        next = LIST_NEXT(lock, link);
        if (lock_table_matches(lock, handle, owner)) {
            LIST_REMOVE(lock, link);
            free(lock);
        }
    }
}

static struct held_lock *insert(struct inode *inode, const struct held_lock *model,
                                struct held_lock **spare)
{
    struct held_lock *lock = *spare;

    *spare = NULL;
    *lock = *model;
    LIST_INSERT_HEAD(&inode->locks, lock, link);
    return lock;
}

void lock_table_record(struct inode *inode, const struct held_lock *change,
                       struct held_lock *spares[2])
{
    for (struct held_lock *next, *lock = LIST_FIRST(&inode->locks); lock; lock = next) {
        next = LIST_NEXT(lock, link);
        if (!lock_table_matches(lock, NULL, &change->owner) || lock->last < change->first ||
            lock->first > change->last)
            continue;
        /* An owner's ranges do not overlap, so one that is split is the only one touched. */
        if (lock->first < change->first && lock->last > change->last) {
            insert(inode, lock, &spares[0])->first = change->last + 1;
            lock->last = change->first - 1;
            break;
        }
        if (lock->first < change->first) {
            lock->last = change->first - 1;
        } else if (lock->last > change->last) {
            lock->first = change->last + 1;
        } else {
            LIST_REMOVE(lock, link);
            free(lock);
        }
    }
    if (change->type != P9_LOCK_UNLOCK)
        insert(inode, change, &spares[1]);
}

struct p9_message *lock_table_add_step(struct request *request, const struct fid *fid,
                                       const struct held_lock *lock)
{
    struct p9_message *step = request_step(request, P9_TLOCK, fid);
    bool is_flock = lock->owner.is_flock && mount_has_dialect(request->mount);

    snprintf(request->text, sizeof request->text, "%s-%" PRIx64,
             lock->owner.is_flock ? "flock" : "fcntl", lock->owner.id);
    step->lock = (struct p9_lock){
        .type = lock->type,
        .flags = is_flock ? P9_LOCK_FLOCK : 0,
        .start = lock->first,
        .length = lock->last == HELD_TO_THE_END ? 0 : lock->last - lock->first + 1,
        .proc_id = lock->pid,
        .client_id = p9_string_of(request->text),
    };
    return step;
}

/* If the server refuses, the locks still go when their fid does. */
static void finish_unlock(struct request *request, int error)
{
    (void)error;
    request_start(request);
}

bool lock_table_are_released(struct request *request, const struct handle *handle,
                             const struct lock_owner *owner)
{
    const struct held_lock *lock;

    while ((lock = lock_table_find(request->inode, handle, owner))) {
        if (!request_follows_deferred_writes(request) || !handle_all_are_settled(request))
            return false;
        struct held_lock unlock = {.handle = lock->handle,
                                   .owner = lock->owner,
                                   .pid = lock->pid,
                                   .type = P9_LOCK_UNLOCK,
                                   .last = HELD_TO_THE_END};
        lock_table_remove(&request->inode->locks, unlock.handle, &unlock.owner);
        /* The locks of an earlier connection went with it. */
        if (fid_is_current(unlock.handle->fid)) {
            lock_table_add_step(request, request_hold_fid(request, unlock.handle->fid), &unlock);
            request_send(request, finish_unlock);
            return false;
        }
    }
    return true;
}
