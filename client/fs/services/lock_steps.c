#include "client/fs/services/lock_steps.h"
#include "client/fs/services/checks.h"

#include <inttypes.h>
#include <stdio.h>

struct p9_message *lock_steps_add(struct request *request, const struct fid *fid,
                                  const struct held_lock *lock)
{
    struct p9_message *step = steps_add(request, P9_TLOCK, fid);
    bool is_flock = lock->owner.is_flock && fs_has_dialect(request->fs);

    snprintf(request->text, sizeof request->text, "%s-%" PRIx64,
             lock->owner.is_flock ? "flock" : "fcntl", lock->owner.id);
    step->lock = (struct p9_lock){
        .type = lock->type,
        .flags = is_flock ? P9_LOCK_FLOCK : 0,
        .start = lock->range.first,
        .length = p9_range_length(lock->range),
        .proc_id = lock->pid,
        .client_id = p9_string_of(request->text),
    };
    return step;
}

/* If the server refuses, the locks still go when their fid does. */
static int finish_unlock(struct request *request, int error)
{
    (void)request, (void)error;
    return RESTART;
}

int check_locks_released(struct request *request, const struct handle *handle,
                         const struct lock_owner *owner)
{
    const struct held_lock *lock = lock_table_find(request->inode, handle, owner);

    if (!lock)
        return READY;
    int status = check_deferred_writes(request);
    if (status == READY)
        status = check_not_recovering(request);
    if (status != READY)
        return status;
    struct held_lock unlock = {.handle = lock->handle,
                               .owner = lock->owner,
                               .pid = lock->pid,
                               .type = P9_LOCK_UNLOCK,
                               .range = {0, P9_RANGE_END}};
    lock_table_remove(&request->inode->locks, unlock.handle, &unlock.owner);
    /* The locks of an earlier connection went with it. */
    if (!fid_is_current(unlock.handle->fid))
        return RESTART;
    lock_steps_add(request, steps_hold_fid(request, unlock.handle->fid), &unlock);
    return steps_send(request, finish_unlock);
}
