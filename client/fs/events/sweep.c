#include "client/fs/events/sweep.h"

#include "client/fs/events/queue.h"
#include "client/fs/services/directory_watch.h"

#include <stdlib.h>

enum {
    MOST_RUNNING = 64,
    MOST_QUEUED = 1024, /* a sweep's own events must never overflow the queue */
};

void sweep_stop(struct replay *replay)
{
    while (replay->sweep.count > 0)
        inode_release(&replay->fs->cache, replay->sweep.inodes[--replay->sweep.count]);
    free(replay->sweep.inodes);
    replay->sweep.inodes = NULL;
}

/* A kernel that checks modes asks for the root's before anything can watch it. If a report made it
 * discard that first answer, it would refuse its caller. */
static bool is_swept(const struct fs *fs, const struct inode *inode)
{
    if (inode == fs->cache.root)
        return fs->agent.kernel_has_root || !fs->settings->kernel_checks;
    if (inode_is_directory(inode))
        return inode_dentry(inode);
    return !LIST_EMPTY(&inode->handles);
}

void sweep_start(struct replay *replay, bool announces)
{
    struct cache *cache = &replay->fs->cache;
    struct inode *inode;

    sweep_stop(replay);
    replay->sweep.announces = announces;
    replay->sweep.inodes = calloc(cache->inode_count, sizeof(struct inode *));
    if (!replay->sweep.inodes)
        return;
    LIST_FOREACH (inode, &cache->all_inodes, link) {
        if (is_swept(replay->fs, inode))
            replay->sweep.inodes[replay->sweep.count++] = inode_hold(inode);
    }
    replay_wake(replay);
}

static int start_watching(struct request *request)
{
    return check_directory_watch(request, request->inode);
}

static void end_watching(struct request *request, int error)
{
    struct replay *replay = request->fs->replay;

    /* The user's groups were a guess, so the next caller should not have to wait to try again. */
    if (request->has_asked_for_watch && cache_watch_state(request->inode) == WATCH_REFUSED)
        cache_lose_watch(&request->fs->cache, request->inode);
    if (!error && replay->sweep.announces && fs_raises_events(request->fs))
        queue_add_touch(replay, request->inode);
    replay->sweep.running--;
    replay_wake(replay);
}

static void visit(struct replay *replay, struct inode *inode)
{
    static const struct request_kind kind = {
        .size = sizeof(struct request), .start = start_watching, .ended = end_watching};
    struct request *request = directory_watch_is_missing(replay->fs, inode)
                                  ? request_new_internal(replay->fs, &kind, inode)
                                  : NULL;

    if (request) {
        request->caller = (struct caller){
            .uid = inode->watcher_uid, .gid = inode->watcher_gid, .groups_state = GROUPS_UNKNOWN};
        replay->sweep.running++;
        request_start_soon(request);
    } else if (replay->sweep.announces) {
        queue_add_touch(replay, inode);
    }
}

/* The list has the newest inode first, and a directory is best walked to after its parent. */
void sweep_continue(struct replay *replay)
{
    while (replay->sweep.count > 0 && replay->sweep.running < MOST_RUNNING &&
           replay->event_count < MOST_QUEUED) {
        struct inode *inode = replay->sweep.inodes[--replay->sweep.count];
        visit(replay, inode);
        inode_release(&replay->fs->cache, inode);
    }
    if (replay->sweep.count == 0)
        sweep_stop(replay);
}
