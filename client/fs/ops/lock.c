/* GETLK, SETLK and SETLKW, for fcntl(2) and flock(2). */
#include "client/fs/events/queue.h"
#include "client/fs/events/watch.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/last_byte.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lock_steps.h"
#include "client/fs/services/lost_lock.h"
#include "client/fs/services/recovery.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>

/* Between tries, with a server that does not wait for a lock itself. */
#define FIRST_PAUSE (2 * MILLISECOND)
#define LONGEST_PAUSE (200 * MILLISECOND)

enum {
    MOST_GUEST_LOCKS = 16384, /* as many as ninepind allows by default */
};

struct locking {
    struct request request;
    struct held_lock wanted;
    struct held_lock *spares[2]; /* for lock_table_record */
    struct fid *fid;
    bool may_wait;
    bool is_undoing; /* it was granted after its caller had died */
    uint64_t pause;
};

static int finish_notices(struct request *request, int error)
{
    (void)request;
    return error;
}

static int finish_last_byte(struct request *request, int error)
{
    (void)error;
    last_byte_store(request);
    return request_await_notices(request, true, finish_notices);
}

/* Programs lock in order to see each other's work, so nothing older may be read from now on. The
 * caller is answered once the kernel has dropped all of that. */
static int refresh(struct locking *locking)
{
    struct request *request = &locking->request;
    struct fs *fs = request->fs;

    cache_note_lock(&fs->cache, request->inode, steps_attributes(request, locking->fid),
                    request->ticket, clock_now());
    queue_expire_kept(fs->replay);
    if (watcher_has_barrier(fs) && !steps_reply(request, P9_TBARRIER))
        watcher_lose_reports(fs);
    if (fs->kernel.is_guest || !cache_size_may_be_short(request->inode) ||
        (request->handle->flags & P9_OPEN_ACCESS_MASK) == P9_OPEN_WRITE)
        return request_await_notices(request, true, finish_notices);
    steps_clear(request);
    last_byte_add_step(request, locking->fid);
    return steps_send(request, finish_last_byte);
}

static int take_grant(struct locking *locking)
{
    struct request *request = &locking->request;
    const struct lock_owner *owner = &locking->wanted.owner;
    bool has_release_to_come = owner->is_flock || lock_table_find(request->inode, NULL, owner);

    request->has_taken_effect = true;
    request->interrupted = false;
    locking->wanted.epoch = request->fs->reconnector.epoch;
    lock_table_record(request->inode, &locking->wanted, locking->spares);
    if (!request->abandoned)
        return refresh(locking);
    /* The caller has died. A flock, or one more range of an OFD lock, belongs to the open file,
     * which others may share. Any other has missed the exit that would have released it. */
    locking->is_undoing = true;
    return has_release_to_come ? DONE : RESTART;
}

static int finish_lock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;
    struct held_lock *wanted = &locking->wanted;
    const struct p9_message *reply = steps_reply(request, P9_TLOCK);

    if (!reply)
        return error;
    if (reply->lock_status == P9_LOCK_SUCCESS)
        return take_grant(locking);
    /* flock(2) gives up the old lock before it tries for the new. */
    if (wanted->owner.is_flock && fs_has_dialect(request->fs))
        lock_table_remove(&request->inode->locks, NULL, &wanted->owner);
    if (reply->lock_status != P9_LOCK_BLOCKED)
        return -ENOLCK;
    if (!locking->may_wait)
        return -EAGAIN;
    locking->pause = MIN(MAX(2 * locking->pause, FIRST_PAUSE), LONGEST_PAUSE);
    uint64_t waited = clock_now() - request->ticket.time;
    return request_sleep(request, locking->pause - MIN(waited, locking->pause));
}

/* Sets `fid`. Others must see our writes once they have the lock, and after a reconnection the
 * locks that were held come before those that were waited for. */
static int check_file(struct locking *locking)
{
    struct request *request = &locking->request;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_open_fid(request, request->handle, &locking->fid);
    if (status == READY)
        status = check_not_recovering(request);
    if (status != READY)
        return status;
    const struct held_lock *earlier = lock_table_find(request->inode, NULL, &locking->wanted.owner);
    if (earlier)
        locking->wanted.pid = earlier->pid;
    return READY;
}

/* A guest must not make us grow without bound. It can still unlock, unless that splits a range. */
static bool has_too_many_records(const struct locking *locking)
{
    const struct fs *fs = locking->request.fs;
    const struct held_lock *wanted = &locking->wanted;
    const struct held_lock *lock;

    if (!fs->kernel.is_guest || fs->lock_records < MOST_GUEST_LOCKS)
        return false;
    if (wanted->type != P9_LOCK_UNLOCK)
        return true;
    LIST_FOREACH (lock, &locking->request.inode->locks, link) {
        struct p9_range rest[2];
        if (lock_table_matches(lock, NULL, &wanted->owner) &&
            p9_range_subtract(lock->range, wanted->range, rest) == 2)
            return true;
    }
    return false;
}

/* Recording a lock must not fail once the server has granted it. */
static int check_memory(struct locking *locking)
{
    if (has_too_many_records(locking))
        return -ENOLCK;
    for (size_t i = 0; i < ARRAY_LENGTH(locking->spares); i++) {
        if (!locking->spares[i])
            locking->spares[i] = malloc(sizeof(struct held_lock));
        if (!locking->spares[i])
            return -ENOLCK;
    }
    return lock_stamp_prepare(locking->request.inode) == 0 ? READY : -ENOLCK;
}

static bool touches_own_write_lock(const struct locking *locking)
{
    const struct held_lock *wanted = &locking->wanted;
    const struct held_lock *lock;

    LIST_FOREACH (lock, &locking->request.inode->locks, link) {
        if (lock->type == P9_LOCK_WRITE && lock_table_matches(lock, NULL, &wanted->owner) &&
            p9_range_overlaps(lock->range, wanted->range))
            return true;
    }
    return false;
}

/* If the request gives up any of a lock, the next holder must find all that was written under it.
 * A lock often guards other files than its own. */
static int check_guarded_writes(struct locking *locking)
{
    struct request *request = &locking->request;

    if (locking->wanted.type == P9_LOCK_WRITE ||
        !lock_table_find(request->inode, NULL, &locking->wanted.owner))
        return READY;
    int status = touches_own_write_lock(locking) ? check_mappings(request) : READY;
    return status == READY ? check_deferred_writes(request) : status;
}

static int start_lock(struct request *request)
{
    struct locking *locking = (struct locking *)request;

    if (locking->is_undoing)
        return check_locks_released(request, NULL, &locking->wanted.owner);
    request->has_taken_effect = false;
    int status = check_memory(locking);
    if (status == READY)
        status = check_guarded_writes(locking);
    if (status == READY)
        status = check_file(locking);
    if (status != READY)
        return status;
    struct p9_message *step = lock_steps_add(request, locking->fid, &locking->wanted);
    if (locking->may_wait)
        step->lock.flags |= P9_LOCK_BLOCK;
    steps_add_getattr(request, locking->fid);
    if (watcher_has_barrier(request->fs))
        steps_add(request, P9_TBARRIER, NULL);
    return steps_send(request, finish_lock);
}

static int finish_unlock(struct request *request, int error)
{
    const struct p9_message *reply = steps_reply(request, P9_TLOCK);

    return reply && reply->lock_status != P9_LOCK_SUCCESS ? -ENOLCK : error;
}

/* An unlock counts from the moment that it is sent: if the connection ends, the lock is gone either
 * way, and must not be regained. */
static int start_unlock(struct request *request)
{
    struct locking *locking = (struct locking *)request;
    bool is_online = request->fs->reconnector.state == RECONNECTOR_UP;

    if (!lock_table_find(request->inode, NULL, &locking->wanted.owner))
        return DONE;
    int status = check_memory(locking);
    if (status == READY)
        status = check_guarded_writes(locking);
    if (status == READY)
        status = check_writes(request, request->inode);
    if (status == READY)
        status = check_not_recovering(request);
    if (status == READY && is_online)
        status = check_file(locking);
    if (status != READY)
        return status;
    lock_table_record(request->inode, &locking->wanted, locking->spares);
    if (!is_online)
        return DONE;
    lock_steps_add(request, locking->fid, &locking->wanted);
    request->has_taken_effect = true;
    return steps_send(request, finish_unlock);
}

static void free_spares(struct locking *locking)
{
    free(locking->spares[0]);
    free(locking->spares[1]);
}

static void end_lock(struct request *request, int error)
{
    (void)error;
    watcher_relax(request->fs);
    free_spares((struct locking *)request);
}

static void end_unlock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;

    if (!error)
        lost_lock_unlock(request->fs, request->inode, &locking->wanted);
    free_spares(locking);
}

static int finish_test(struct request *request, int error)
{
    if (error)
        return error;
    const struct p9_lock *holder = &steps_reply(request, P9_TGETLOCK)->lock;
    if (p9_lock_type_to_host(holder->type) < 0 || holder->start > INT64_MAX)
        return -EIO;
    bool is_endless = holder->length > INT64_MAX - holder->start;
    struct flock range = {.l_type = (short)p9_lock_type_to_host(holder->type),
                          .l_start = (off_t)holder->start,
                          .l_len = is_endless ? 0 : (off_t)holder->length,
                          .l_pid = (pid_t)holder->proc_id};
    request_answer(request, &(struct answer){ANSWER_LOCK, .lock = range});
    return DONE;
}

static int start_test(struct request *request)
{
    struct locking *locking = (struct locking *)request;
    int status = check_file(locking);

    if (status != READY)
        return status;
    lock_steps_add(request, locking->fid, &locking->wanted)->type = P9_TGETLOCK;
    return steps_send(request, finish_test);
}

static const struct request_kind lock_kind = {.size = sizeof(struct locking),
                                              .start = start_lock,
                                              .ended = end_lock,
                                              .locks = true,
                                              .by_handle = true};
static const struct request_kind unlock_kind = {.size = sizeof(struct locking),
                                                .start = start_unlock,
                                                .ended = end_unlock,
                                                .locks = true,
                                                .by_handle = true};
static const struct request_kind test_kind = {
    .size = sizeof(struct locking), .start = start_test, .by_handle = true};

static void begin(const struct call *call, const struct request_kind *kind, struct handle *handle,
                  struct lock_owner owner, const struct flock *range, bool may_wait)
{
    struct locking *locking = request_new_on_handle(call, kind, handle);

    if (!locking)
        return;
    locking->wanted = (struct held_lock){
        .handle = handle,
        .owner = owner,
        .pid = (uint32_t)(range->l_pid ? range->l_pid : call->pid),
        .type = p9_lock_type_from_host(range->l_type),
        .range = p9_range_of((uint64_t)range->l_start, (uint64_t)range->l_len),
        .tally = &call->fs->lock_records,
    };
    locking->may_wait = may_wait;
    locking->request.waits_for_lock = may_wait && kind == &lock_kind;
    if (kind == &lock_kind)
        watcher_hurry(call->fs);
    request_start(&locking->request);
}

void op_getlk(const struct call *call, struct handle *handle, uint64_t owner,
              const struct flock *range)
{
    begin(call, &test_kind, handle, (struct lock_owner){owner, false}, range, false);
}

void op_setlk(const struct call *call, struct handle *handle, uint64_t owner,
              const struct flock *range, bool may_wait)
{
    begin(call, range->l_type == F_UNLCK ? &unlock_kind : &lock_kind, handle,
          (struct lock_owner){owner, false}, range, may_wait);
}

void op_flock(const struct call *call, struct handle *handle, uint64_t owner, int operation)
{
    struct flock range = {.l_type = F_UNLCK};

    if (operation & (LOCK_SH | LOCK_EX))
        range.l_type = operation & LOCK_SH ? F_RDLCK : F_WRLCK;
    begin(call, range.l_type == F_UNLCK ? &unlock_kind : &lock_kind, handle,
          (struct lock_owner){owner, true}, &range, !(operation & LOCK_NB));
}
