#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/cache/lease.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lost_lock.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>

/* Between tries, with a server that does not wait for a lock itself. */
#define FIRST_PAUSE (2 * MILLISECOND)
#define LONGEST_PAUSE (200 * MILLISECOND)

struct locking {
    struct request request;
    struct held_lock wanted;
    struct held_lock *spares[2];
    struct fid *fid;
    bool may_wait;
    bool is_undoing; /* it was granted after its caller had died */
    uint64_t pause;
};

static void finish_refresh(struct request *request, int error)
{
    request_end(request, error);
}

static void finish_last_byte(struct request *request, int error)
{
    (void)error;
    kernel_size_extend(request);
    request_await_notices(request, finish_refresh);
}

/* Programs lock in order to see each other's work, so nothing older may be read from now on. */
static void refresh_and_end(struct locking *locking)
{
    struct request *request = &locking->request;
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    const struct p9_attributes *attributes = request_attributes(request, locking->fid);
    bool unchanged = false;

    if (attributes && inode_is(inode, attributes)) {
        unchanged = cache_revalidate(mount, inode, attributes, request->asked);
    } else {
        cache_drop_attributes(mount, inode);
        inode->data_changed_at = inode->changed_at;
    }
    if (!unchanged && inode->has_pages)
        notifier_drop_pages(&mount->notifier, inode_id(mount, inode));
    if (watch_has_barrier(mount) && !request_reply(request, P9_TBARRIER))
        watch_distrust_all(mount);
    lease_revoke_all(mount, inode);
    if (!kernel_size_may_be_short(inode) ||
        (request->handle->flags & P9_OPEN_ACCESS_MASK) == P9_OPEN_WRITE) {
        request_await_notices(request, finish_refresh);
        return;
    }
    chain_reset(&request->chain);
    kernel_size_add_step(request, locking->fid);
    request_send(request, finish_last_byte);
}

static void note_granted(struct locking *locking)
{
    struct request *request = &locking->request;
    const struct lock_owner *owner = &locking->wanted.owner;
    bool has_release_to_come = owner->is_flock || lock_table_find(request->inode, NULL, owner);

    request->is_past_recall = true;
    request->interrupted = false;
    locking->wanted.epoch = request->mount->reconnector.epoch;
    lock_table_record(request->inode, &locking->wanted, locking->spares);
    if (!request->abandoned) {
        refresh_and_end(locking);
        return;
    }
    /* The caller has died. A flock, or one more range of an OFD lock, belongs to the open file,
     * which others may share. Any other has missed the exit that would have released it. */
    locking->is_undoing = true;
    if (has_release_to_come)
        request_end(request, 0);
    else
        request_start(request);
}

static void finish_lock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;
    struct held_lock *wanted = &locking->wanted;
    const struct p9_message *reply = request_reply(request, P9_TLOCK);

    if (reply && reply->lock_status == P9_LOCK_SUCCESS) {
        note_granted(locking);
        return;
    }
    /* flock(2) gives up the old lock before it tries for the new. */
    if (reply && wanted->owner.is_flock && mount_has_dialect(request->mount))
        lock_table_remove(&request->inode->locks, NULL, &wanted->owner);
    if (!reply || reply->lock_status != P9_LOCK_BLOCKED) {
        request_end(request, reply ? -ENOLCK : error);
    } else if (!locking->may_wait) {
        request_end(request, -EAGAIN);
    } else {
        locking->pause = MIN(MAX(2 * locking->pause, FIRST_PAUSE), LONGEST_PAUSE);
        uint64_t waited = clock_now() - request->asked;
        request_sleep(request, locking->pause - MIN(waited, locking->pause));
    }
}

/* Others must see our writes once they have the lock, and after a reconnection the locks that were
 * held come before those that were waited for. */
static bool is_ready(struct locking *locking)
{
    struct request *request = &locking->request;

    if (!request_follows_writes(request, request->inode) ||
        !(locking->fid = handle_fid(request, request->handle)) || !handle_all_are_settled(request))
        return false;
    const struct held_lock *earlier = lock_table_find(request->inode, NULL, &locking->wanted.owner);
    if (earlier)
        locking->wanted.pid = earlier->pid;
    return true;
}

static bool has_memory(struct locking *locking)
{
    for (size_t i = 0; i < ARRAY_LENGTH(locking->spares); i++) {
        if (!locking->spares[i])
            locking->spares[i] = malloc(sizeof(struct held_lock));
    }
    if (locking->spares[0] && locking->spares[1] && lock_stamp_prepare(locking->request.inode) == 0)
        return true;
    request_end(&locking->request, -ENOLCK);
    return false;
}

/* A check: if the request weakens a write lock, what was written through mappings has been sent. */
static bool follows_mappings(struct locking *locking)
{
    const struct held_lock *wanted = &locking->wanted;
    const struct held_lock *lock;

    LIST_FOREACH (lock, &locking->request.inode->locks, link) {
        if (lock->type == P9_LOCK_WRITE && lock_table_matches(lock, NULL, &wanted->owner) &&
            lock->first <= wanted->last && wanted->first <= lock->last)
            return request_follows_mappings(&locking->request);
    }
    return true;
}

/* A check: if the request gives up any of a lock, the next holder will find all that was written
 * under it. A lock often guards other files than its own. */
static bool follows_guarded_writes(struct locking *locking)
{
    struct request *request = &locking->request;

    if (locking->wanted.type == P9_LOCK_WRITE ||
        !lock_table_find(request->inode, NULL, &locking->wanted.owner))
        return true;
    return follows_mappings(locking) && request_follows_deferred_writes(request);
}

static void start_lock(struct request *request)
{
    struct locking *locking = (struct locking *)request;

    if (locking->is_undoing) {
        if (lock_table_are_released(request, NULL, &locking->wanted.owner))
            request_end(request, 0);
        return;
    }
    request->is_past_recall = false;
    if (!has_memory(locking) || !follows_guarded_writes(locking) || !is_ready(locking))
        return;
    lock_table_add_step(request, locking->fid, &locking->wanted)->lock.flags |=
        locking->may_wait ? P9_LOCK_BLOCK : 0;
    request_step_getattr(request, locking->fid);
    if (watch_has_barrier(request->mount))
        chain_add(&request->chain, P9_TBARRIER, P9_NOFID);
    request_send(request, finish_lock);
}

static void finish_unlock(struct request *request, int error)
{
    const struct p9_message *reply = request_reply(request, P9_TLOCK);

    request_end(request, reply && reply->lock_status != P9_LOCK_SUCCESS ? -ENOLCK : error);
}

/* An unlock counts from the moment that it is sent: if the connection ends, the lock is gone either
 * way, and must not be regained. */
static void start_unlock(struct request *request)
{
    struct locking *locking = (struct locking *)request;
    const struct held_lock *wanted = &locking->wanted;

    if (!lock_table_find(request->inode, NULL, &wanted->owner)) {
        request_end(request, 0);
        return;
    }
    if (!has_memory(locking) || !follows_guarded_writes(locking) ||
        !request_follows_writes(request, request->inode) || !handle_all_are_settled(request))
        return;
    if (request->mount->reconnector.state != RECONNECTOR_UP) {
        lock_table_record(request->inode, wanted, locking->spares);
        request_end(request, 0);
    } else if (is_ready(locking)) {
        lock_table_record(request->inode, wanted, locking->spares);
        lock_table_add_step(request, locking->fid, wanted);
        request->is_past_recall = true;
        request_send(request, finish_unlock);
    }
}

static void free_spares(struct locking *locking)
{
    free(locking->spares[0]);
    free(locking->spares[1]);
}

static void end_lock(struct request *request, int error)
{
    (void)error;
    watcher_relax(request->mount);
    free_spares((struct locking *)request);
}

static void end_unlock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;

    if (!error)
        lost_lock_unlock(request->mount, request->inode, &locking->wanted);
    free_spares(locking);
}

static void finish_test(struct request *request, int error)
{
    const struct p9_lock *holder = &request->chain.replies[0].lock;

    if (!error && (p9_lock_type_to_host(holder->type) < 0 || holder->start > INT64_MAX))
        error = -EIO;
    if (!error) {
        bool endless = holder->length > INT64_MAX - holder->start;
        struct flock range = {.l_type = (short)p9_lock_type_to_host(holder->type),
                              .l_start = (off_t)holder->start,
                              .l_len = endless ? 0 : (off_t)holder->length,
                              .l_pid = (pid_t)holder->proc_id};
        reply_lock(request, &range);
    }
    request_end(request, error);
}

static void start_test(struct request *request)
{
    struct locking *locking = (struct locking *)request;

    if (is_ready(locking)) {
        lock_table_add_step(request, locking->fid, &locking->wanted)->type = P9_TGETLOCK;
        request_send(request, finish_test);
    }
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

static void begin(fuse_req_t kernel, const struct request_kind *kind, struct fuse_file_info *file,
                  const struct flock *range, bool is_flock, bool may_wait)
{
    struct locking *locking = handle_new_request(kernel, kind, file);

    if (!locking)
        return;
    locking->wanted = (struct held_lock){
        .handle = handle_of(file),
        .owner = {file->lock_owner, is_flock},
        .pid = (uint32_t)(range->l_pid ? range->l_pid : locking->request.caller.pid),
        .type = p9_lock_type_from_host(range->l_type),
        .first = (uint64_t)range->l_start,
        .last =
            range->l_len ? (uint64_t)range->l_start + (uint64_t)range->l_len - 1 : HELD_TO_THE_END,
    };
    locking->may_wait = may_wait;
    locking->request.waits_for_lock = may_wait && kind == &lock_kind;
    if (kind == &lock_kind)
        watcher_hurry(locking->request.mount);
    request_start(&locking->request);
}

void op_getlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file, struct flock *range)
{
    (void)id;
    begin(kernel, &test_kind, file, range, false, false);
}

void op_setlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file, struct flock *range,
              int may_wait)
{
    (void)id;
    begin(kernel, range->l_type == F_UNLCK ? &unlock_kind : &lock_kind, file, range, false,
          may_wait);
}

void op_flock(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file, int how)
{
    struct flock range = {.l_type = (short)(how & LOCK_SH   ? F_RDLCK
                                            : how & LOCK_EX ? F_WRLCK
                                                            : F_UNLCK)};

    (void)id;
    begin(kernel, range.l_type == F_UNLCK ? &unlock_kind : &lock_kind, file, &range, true,
          !(how & LOCK_NB));
}
