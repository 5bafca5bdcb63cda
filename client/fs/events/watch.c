#include "client/fs/events/watch.h"
#include "client/fs/events/intake.h"
#include "client/fs/events/replay.h"
#include "client/fs/services/fid_lookup.h"
#include "proto/codec.h"

#include <errno.h>

/* Between batches, so that the server can merge the changes of a busy file. */
#define PAUSE (8 * MILLISECOND)
/* An editor's save takes several batches, and its events should not wait. */
#define UNPACED_TIME (16 * PAUSE)
#define BATCH_SIZE (160 * KIB)

/* Reports are still fetched when the agent has gone, since a Tbarrier may be waiting for them. */
static bool is_wanted(const struct fs *fs)
{
    bool is_needed = cache_mode_is_coherent(fs->settings->cache) || fs->watcher.has_listened;

    return (is_needed && fs_has_dialect(fs)) || fs_raises_events(fs);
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

static void lose_reports(struct fs *fs)
{
    watcher_lose_reports(fs);
    replay_lose_events(fs, "the server lost track of changes");
}

/* Takes the next report off `rest` if it is the second half of this one's rename. */
static bool take_arrival(const struct p9_change *report, struct p9_payload *rest,
                         struct p9_change *arrival)
{
    struct p9_payload after = *rest;

    if (!(report->events & P9_EVENT_MOVED_FROM) || p9_decode_change(arrival, true, &after) != 0 ||
        !(arrival->events & P9_EVENT_MOVED_TO) || arrival->move != report->move)
        return false;
    *rest = after;
    return true;
}

static int apply_batch(struct fs *fs, struct p9_payload rest)
{
    uint64_t now = clock_now();
    struct p9_change report, arrival;

    while (rest.count > 0) {
        int error = p9_decode_change(&report, fs_has_feature(fs, P9_FEATURE_EVENTS), &rest);
        if (error)
            return error;
        if (report.what & P9_CHANGE_OVERFLOW)
            lose_reports(fs);
        else
            intake_report(fs, &report, take_arrival(&report, &rest, &arrival) ? &arrival : NULL,
                          now);
    }
    return 0;
}

/* While events are raised, each batch earns a pause, but only a run of them has to take it. */
static bool may_skip_pause(struct fs *fs)
{
    uint64_t now = clock_now();

    if (!fs_raises_events(fs) || fs->watcher.paced_until > now + UNPACED_TIME)
        return false;
    fs->watcher.paced_until = MAX(fs->watcher.paced_until, now) + PAUSE;
    return true;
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
        lose_reports(fs);
    /* A batch that is nearly full has more behind it. */
    if (!error && (reply->payload.count > call->request.count / 2 || fs->watcher.hurried > 0 ||
                   may_skip_pause(fs)))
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
    fs->watcher.is_listening = fs->watcher.has_listened = true;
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
