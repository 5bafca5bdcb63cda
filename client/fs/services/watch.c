#include "client/fs/services/watch.h"
#include "client/fs/services/fid_lookup.h"
#include "proto/codec.h"

#include <errno.h>

/* Between batches, so that the server can merge the changes of a busy file. */
#define PAUSE (8 * MILLISECOND)
#define BATCH_SIZE (64 * KIB)

static bool is_wanted(const struct fs *fs)
{
    return fs->settings->cache == CACHE_AUTO && fs_has_dialect(fs);
}

bool watcher_has_barrier(const struct fs *fs)
{
    return is_wanted(fs) && fs_has_feature(fs, P9_FEATURE_BARRIER);
}

void watcher_lose_reports(struct fs *fs)
{
    struct inode *inode;

    cache_lose_reports(&fs->cache);
    if (fs->kernel.can_expire)
        return;
    /* Before Linux 6.2 a directory's dentry cannot be expired, only dropped. That does harm, and so
     * is kept for those that turn out to be wrong. */
    LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
        if (inode_is_directory(inode))
            fid_lookup_verify_dentry(fs, inode, NULL);
    }
}

static int apply_batch(struct fs *fs, struct p9_payload rest)
{
    uint64_t now = clock_now();
    struct p9_change report;

    while (rest.count > 0) {
        int error = p9_decode_change(&report, &rest);
        if (error)
            return error;
        if (report.what & P9_CHANGE_OVERFLOW)
            watcher_lose_reports(fs);
        else
            cache_apply_report(&fs->cache, &report, now);
    }
    return 0;
}

static void on_changes(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct fs *fs = CONTAINER_OF(call, struct fs, watcher.call);
    struct timeval pause = clock_timeval(error ? SECOND : PAUSE);

    fs->watcher.is_listening = false;
    if (error == -ENOTCONN)
        return;
    if (!error)
        error = apply_batch(fs, reply->payload);
    if (error)
        watcher_lose_reports(fs);
    /* A batch that is nearly full has more behind it. */
    if (!error && (reply->payload.count > call->request.count / 2 || fs->watcher.hurried > 0))
        watcher_listen(fs);
    else
        evtimer_add(fs->watcher.pause, &pause);
}

void watcher_listen(struct fs *fs)
{
    struct session *session = fs_session(fs);

    if (fs->watcher.is_listening || fs->reconnector.state != RECONNECTOR_UP || fs->stopping ||
        !is_wanted(fs))
        return;
    fs->watcher.is_listening = true;
    fs->watcher.call = (struct rpc_call){
        .request = {.type = P9_TCHANGES,
                    .count = (uint32_t)MIN(BATCH_SIZE, session_io_size(session, 0))},
        .done = on_changes};
    rpc_submit(session->rpc, &fs->watcher.call);
}

void watcher_hurry(struct fs *fs)
{
    fs->watcher.hurried++;
    watcher_listen(fs);
}

void watcher_relax(struct fs *fs)
{
    fs->watcher.hurried--;
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    watcher_listen(context);
}

int watcher_open(struct fs *fs)
{
    fs->watcher.pause = evtimer_new(fs->base, on_pause_over, fs);
    return fs->watcher.pause ? 0 : -ENOMEM;
}
