#include "client/mount/cache.h"
#include "client/mount/handle.h"
#include "client/mount/held.h"
#include "client/mount/operations.h"
#include "proto/host.h"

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
    uint64_t pause;
};

/* Programs lock in order to see each other's writes, so nothing older may be read from now on. */
static void refresh_and_end(struct locking *locking)
{
    struct request *request = &locking->request;
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    const struct p9_attributes *attributes = request_attributes(request, locking->fid);

    if (!attributes || !inode_is(inode, attributes)) {
        cache_drop_attributes(mount, inode);
        inode->data_changed_at = inode->changed_at;
    } else if (cache_revalidate(mount, inode, attributes, request->asked)) {
        request_end(request, 0);
        return;
    }
    if (inode->has_pages || !notifier_is_idle(&mount->notifier)) {
        fuse_req_interrupt_func(request->kernel, NULL, NULL);
        notifier_drop_pages(&mount->notifier, inode_id(mount, inode), request_answer(request));
    }
    request_end(request, 0);
}

static void finish_lock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;
    struct held_lock *wanted = &locking->wanted;
    const struct p9_message *reply = request_reply(request, P9_TLOCK);

    if (reply && reply->lock_status == P9_LOCK_SUCCESS) {
        wanted->epoch = request->mount->link.epoch;
        held_record(request->inode, wanted, locking->spares);
        if (wanted->type == P9_LOCK_UNLOCK)
            request_end(request, 0);
        else
            refresh_and_end(locking);
        return;
    }
    /* flock(2) gives up the old lock before it tries for the new. */
    if (reply && wanted->owner.is_flock && mount_has_dialect(request->mount))
        held_forget(request->inode, NULL, &wanted->owner);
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
    const struct held_lock *earlier = held_find(request->inode, NULL, &locking->wanted.owner);
    if (earlier)
        locking->wanted.pid = earlier->pid;
    return true;
}

static void start_lock(struct request *request)
{
    struct locking *locking = (struct locking *)request;
    bool unlocking = locking->wanted.type == P9_LOCK_UNLOCK;

    for (size_t i = 0; i < ARRAY_LENGTH(locking->spares); i++) {
        if (!locking->spares[i] && !(locking->spares[i] = malloc(sizeof(struct held_lock)))) {
            request_end(request, -ENOLCK);
            return;
        }
    }
    if (unlocking && !held_find(request->inode, NULL, &locking->wanted.owner)) {
        request_end(request, 0);
    } else if (is_ready(locking)) {
        held_add_step(request, locking->fid, &locking->wanted)->lock.flags |=
            locking->may_wait && !unlocking ? P9_LOCK_BLOCK : 0;
        if (!unlocking)
            request_step_getattr(request, locking->fid);
        request_send(request, finish_lock);
    }
}

static void end_lock(struct request *request, int error)
{
    struct locking *locking = (struct locking *)request;

    (void)error;
    free(locking->spares[0]);
    free(locking->spares[1]);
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
        fuse_reply_lock(request_answer(request), &range);
    }
    request_end(request, error);
}

static void start_test(struct request *request)
{
    struct locking *locking = (struct locking *)request;

    if (is_ready(locking)) {
        held_add_step(request, locking->fid, &locking->wanted)->type = P9_TGETLOCK;
        request_send(request, finish_test);
    }
}

static const struct request_kind lock_kind = {
    .size = sizeof(struct locking), .start = start_lock, .ended = end_lock, .by_handle = true};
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
    locking->request.eager = may_wait && range->l_type != F_UNLCK;
    request_start(&locking->request);
}

void operation_getlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file,
                     struct flock *range)
{
    (void)id;
    begin(kernel, &test_kind, file, range, false, false);
}

void operation_setlk(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file,
                     struct flock *range, int may_wait)
{
    (void)id;
    begin(kernel, &lock_kind, file, range, false, may_wait);
}

void operation_flock(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file, int how)
{
    struct flock range = {.l_type = (short)(how & LOCK_SH   ? F_RDLCK
                                            : how & LOCK_EX ? F_WRLCK
                                                            : F_UNLCK)};

    (void)id;
    begin(kernel, &lock_kind, file, &range, true, !(how & LOCK_NB));
}
